"""Every name, command, flag, variable, target and key that was released still works."""

import json
import lzma
import shutil
import signal
import subprocess
import sys

import pytest

import npuvet
from tests.released import facts, steps


def test_the_python_api_is_kept():
    released = facts.stored("api")
    names = [fact.partition(":")[0] for fact in released if fact.endswith(": is exported")]
    assert len(names) == 41
    assert facts.broken(released, facts.of_package(npuvet, names)) == []


def test_every_command_and_flag_is_kept():
    program = [sys.executable, "-m", "tests.released.command_tree"]
    tree = subprocess.check_output(program, cwd=facts.HERE.parents[1], text=True)
    assert facts.broken(facts.stored("commands"), set(tree.splitlines())) == []


def test_every_target_and_its_options_are_kept(command):
    listed = json.loads(command(f"{steps.STEPS['targets']} --json").stdout)["targets"]
    assert facts.broken(facts.stored("targets"), facts.of_targets(listed)) == []


def test_every_id_of_the_quick_suite_still_names_a_case():
    ids = lzma.decompress((facts.HERE / "facts/quick.txt.xz").read_bytes()).decode().split()
    assert sorted(npuvet.list_cases(npuvet.Selection(ids=ids))) == ids


@pytest.mark.parametrize("step", steps.STEPS)
def test_a_command_keeps_its_exit_status_its_json_and_its_files(step, samples, command, request):
    if step == "kernel":
        request.getfixturevalue("opencl")
    if steps.written(step):
        shutil.rmtree(step, ignore_errors=True)

    def run(*words):
        done = command(" ".join(words))
        return done.returncode, done.stdout

    now = steps.facts_of_step(step, samples, run)
    assert facts.broken(facts.stored(f"steps/{step}"), now) == []


@pytest.mark.parametrize("line", ["ops --no-such-flag", "ops no/such/case", "ops -t delegate"])
def test_bad_usage_exits_with_2(command, line):
    done = command(line)
    assert (done.returncode, done.stdout, bool(done.stderr)) == (2, "", True)


@pytest.mark.full(but=["2-130"])
@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGHUP, 129)]
)
def test_a_signal_has_its_exit_status(samples, number, status):
    assert steps.stall_and_stop(samples, "stopped", number) == status
    assert json.loads((samples / "stopped/summary.json").read_text())["cases"] == 2


def test_a_closed_pipe_exits_with_141():
    program = [sys.executable, "-m", "npuvet", "ops", "--list", steps.ADD]
    with subprocess.Popen(program, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 141


@pytest.mark.parametrize(
    "name",
    [
        *("SLEEP_MS", "NUM_OF_REF", "SAME_INPUT", "COPY_INPUT", "COPY_OUTPUT", "ENABLE_MEMCMP"),
        *("THREAD_ADD_LOCK", "SAVE_INPUT_TO_FILE", "SAVE_ERROR_OUTPUT_TO_FILE", "DEBUG_TEST"),
    ],
)
def test_dpu_mt_reads_its_variables(command, name):
    done = command("compat dpu-mt given/model.xmodel k_0 1", **{name: "many"})
    assert (done.returncode, f"{name} is 'many'" in done.stderr) == (2, True), done.stderr


def test_teflon_reads_its_variables(command, samples, delegate):
    shutil.copytree("block", "data/models/block")
    listed = command("compat teflon --gtest_list_tests", TEFLON_TEST_DATA="data", GTEST_FILTER="M*")
    assert "block_model" in listed.stdout
    done = command(
        "compat teflon --gtest_filter=Fully*/input_size_128_output_channels_46_is_signed_0",
        TEFLON_TEST_DELEGATE=str(delegate.library),
        TEFLON_DUMP_OUTPUT="1",
        TEFLON_ENABLE_CACHE="1",
        XDG_CACHE_HOME=str(samples / "cache"),
    )
    assert (done.returncode, "[       OK ]" in done.stdout) == (0, True), done.stderr
    assert (samples / "out-0.bin").stat().st_size == 46
    assert any((samples / "cache/npuvet").iterdir())


@pytest.mark.parametrize(
    ("step", "variable"), [("simulator", "NPUVET_SIMULATOR"), ("inspect_c", "NPUVET_C_CACHE")]
)
def test_a_variable_names_the_folder(command, samples, step, variable):
    assert command(steps.STEPS[step], **{variable: "elsewhere"}).returncode == 0
    assert any((samples / "elsewhere").iterdir())
