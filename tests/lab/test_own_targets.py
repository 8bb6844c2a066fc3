"""Targets from a user's file or package, a vendor's program, and the examples of them."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import npuvet
from npuvet import NpuvetError, Selection, Verdict
from tests import programs
from tests.programs import dense

EXAMPLES = Path(__file__).parents[2] / "examples"
PLUGIN = (EXAMPLES / "my_target.py").read_text()
PROGRAM = shlex.join([sys.executable, str(EXAMPLES / "run_model.py")])
COMMAND = f"command:run={PROGRAM} {{model}} --input {{inputs}} --output {{outputs}},refused=3"


def plugin(tmp_path, old="", new=""):
    assert old in PLUGIN
    (path := tmp_path / "Own target.py").write_text(PLUGIN.replace(old, new))
    return str(path)


def result_of(target, case=None, **options):
    selection = Selection(ids=[case or dense(4)])
    return npuvet.run_ops(selection, target=target, **{"shrink": 0, **options}).results[0]


@pytest.mark.full
def test_the_example_plugin_conforms_and_its_placement_is_called_unknown():
    done = programs.npuvet("conform", EXAMPLES / "my_target.py")
    assert (done.returncode, done.stdout.count("PASS")) == (0, 7), done.stdout
    done = programs.npuvet("ops", dense(4), "--target", EXAMPLES / "my_target.py")
    assert (done.returncode, "Placement is unknown" in done.stdout) == (0, True)


@pytest.mark.full
def test_the_example_command_conforms():
    assert [x.verdict for x in npuvet.conform(COMMAND).values()] == [Verdict.PASS] * 7


@pytest.mark.full
def test_the_pytest_recipe_passes_a_right_device_and_fails_a_wrong_one(tmp_path):
    def pytest_on(target):
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
        command += [EXAMPLES / "test_device.py", "-k", "1x"]
        return subprocess.run(command, env={**os.environ, "TARGET": target}, capture_output=True)

    assert pytest_on("litert-ref").returncode == 0
    wrong = pytest_on(plugin(tmp_path, '(x["index"])', '(x["index"]) // 2'))
    assert (wrong.returncode, b"test_case[softmax/int8" in wrong.stdout) == (1, True)


@pytest.mark.full(but=["*inputs come in*"])
@pytest.mark.parametrize(
    ("old", "new", "promise"),
    [
        ("inputs, strict", "inputs[::-1], strict", "inputs come in order"),
        ("output_details()]", "output_details()][::-1]", "outputs come in order"),
        ("=content", "=vars(Model.run).setdefault(0, content)", "a second model is not the first"),
        ("inputs, strict", "vars(self).setdefault(0, inputs), strict", "each input gets"),
    ],
)
def test_conform_names_the_broken_promise(tmp_path, old, new, promise):
    found = npuvet.conform(plugin(tmp_path, old, new))
    assert next(x for x, result in found.items() if result.verdict is Verdict.FAIL).startswith(
        promise
    )


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('FORMATS = ["tflite"]', "", "needs a line such as FORMATS"),
        ('["tflite"]', 'list("a")', "line 6: FORMATS must be a plain value"),
        ("class Model:", "class Model", "as Python"),
        ("class Model:", "class Other:", "needs a class Model"),
        ("import ai_edge_litert\n", "import vendor\n", "line 3: ModuleNotFoundError"),
    ],
)
def test_a_plugin_s_mistake_is_named(tmp_path, old, new, complaint):
    with pytest.raises(NpuvetError, match=complaint):
        result_of(plugin(tmp_path, old, new))


def test_a_plugin_saved_on_windows_runs_and_can_say_that_it_fell_back(tmp_path):
    text = f"\ufeff{PLUGIN}\n    def placement(self):\n        return [], ['dense']\n"
    (path := tmp_path / "target.py").write_bytes(text.replace("\n", "\r\n").encode())
    assert result_of(str(path)).diagnosis == "dense fell back to the CPU"


@pytest.mark.full
def test_a_package_s_target_is_found_and_never_imported_on_the_host(tmp_path):
    (tmp_path / "acme").mkdir()
    (tmp_path / "acme/__init__.py").write_text("raise SystemExit('a runtime has loaded')")
    (tmp_path / "acme/npu.py").write_text(PLUGIN)
    (info := tmp_path / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[npuvet.targets]\nAcme = acme.npu\n")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    done = programs.fresh_npuvet("ops", dense(4), "-t", "acme:core=1", env={"PYTHONPATH": path})
    assert done.returncode == 0, done.stderr


@pytest.mark.full(but=["true-*", "kill*"])
@pytest.mark.parametrize(
    ("script", "verdict", "said"),
    [
        ("true", "fail", "did not write output0.bin"),
        ("echo 12 > $1", "fail", "output0.bin has 3 bytes, and int8[4, 4] takes 16"),
        ("exit 3", "unsupported", "exited with status 3"),
        ("exit 4", "fail", "exited with status 4"),
        ("kill -SEGV $$", "crash", "died of SIGSEGV"),
        ("sleep 60", "timeout", "no answer"),
    ],
)
def test_a_program_s_trouble_gets_its_verdict_and_leaves_no_files(tmp_path, script, verdict, said):
    target = f"command:refused=3,run=sh -c {shlex.quote(script)} {{model}} {{outputs}} a,b"
    lab, timeout = npuvet.Lab(env={"TMPDIR": str(tmp_path)}), 0.5 if verdict == "timeout" else 30
    result = result_of(target, timeout=timeout, lab=lab)
    assert (result.verdict.value, said in result.diagnosis) == (verdict, True), result.diagnosis
    assert not any(tmp_path.iterdir())


def test_a_program_s_words_reach_no_shell(tmp_path):
    result = result_of("command:run=echo '$(id)' ; a,b --in={inputs} {model}")
    assert result.log.startswith("$(id) ; a,b --in=/")


@pytest.mark.full(but=["plugin"])
@pytest.mark.parametrize("kind", ["plugin", "command"])
def test_a_reproducer_shows_the_failure(tmp_path, kind):
    target = plugin(tmp_path, '(x["index"])', '(x["index"]) * 0')
    if kind == "command":
        target = "command:run=sh -c 'head -c 16 /dev/zero > $1' {model} {outputs}"
    npuvet.shrink_case(dense(4), target=target, duration=0.01, out=tmp_path / "out")
    done = subprocess.run([sys.executable, tmp_path / "out/reproduce.py"], capture_output=True)
    assert (done.returncode, b"values are wrong" in done.stdout) == (1, True), done.stderr
