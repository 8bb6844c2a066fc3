"""Every command and every target runs in the sample. A new one fails here until it has a line."""

import shlex
import shutil
import sys
from pathlib import Path

import pytest
import typer

import npuvet
from npuvet.cli.app import application
from npuvet.device.targets import NAMES, built_in
from tests.c import folders
from tests.c.conftest import cortex_m  # noqa: F401
from tests.opencl.conftest import opencl  # noqa: F401
from tests.programs import dense, fresh_npuvet
from tests.released.steps import SAMPLES
from tests.xmodel.conftest import built_stand_in, dpu  # noqa: F401

MODEL, WRONG = "case/model.tflite", "given/device.py:wrong=MUL"
# For each command: its arguments, among the stored samples, and words that it must print.
COMMANDS = {
    "ops": (dense(4), "PASSED: 1 pass"),
    "fuzz": ("--count 3 --ops add,relu --types int8 --jobs 1", "PASSED: 3 pass"),
    "case": (f"{dense(4)} --out new", "new/model.tflite"),
    "shrink": (f"mul/int8/a=scalar/b=2 -t {WRONG}", "mul/int8/a=scalar/b=1"),
    "inspect": (MODEL, "MUL"),
    "run": (f"{MODEL} -i case/inputs-1.npz", "result"),
    "check": (f"{MODEL} --count 2", "PASSED: 1 pass"),
    "accuracy": (f"{MODEL} --reference {MODEL} -i case/inputs-1.npz", "is not at fault"),
    "split": ("block/model.tflite --out new", "Wrote 3 models"),
    "soak": (f"{MODEL} --runs 20", "PASSED: 1 pass"),
    "bench": (f"{MODEL} --duration 0.05s --warmup 0 --threads 1", "p50"),
    "kernel": ("given/dense.cl --init --out new.toml", "Wrote new.toml"),
    "report": ("ops", "1 pass, 1 fail, 1 crash"),
    "targets": ("--python no-such-python", "xnnpack"),
    "conform": ("litert-ref", "PASS inputs come in order"),
    "simulator": ("given/simulator.whl", "The simulator is in"),
    "emulator": ("", "The emulator is in"),
    "compat teflon": ("-t xnnpack --gtest_filter=AddQuant.Op/1", "[       OK ]"),
    "compat dpu-mt": ("given/model.xmodel k_0 1", "FPS="),
    "compat nbg-runner": ("model.nb", "Run Time:"),
    "compat stm32": ("network --images . --build .", "Releasing the network"),
}


def commands_under(group):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from (f"{name} {inner}" for inner in commands_under(command))
        else:
            yield name


@pytest.fixture(autouse=True)
def among_the_samples(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "samples"))
    monkeypatch.setenv("NPUVET_C_CACHE", "objects")
    for variable in ("CC", "CFLAGS", "LDFLAGS", "LDLIBS"):
        monkeypatch.delenv(variable, raising=False)


@pytest.mark.parametrize("command", list(commands_under(typer.main.get_command(application()))))
def test_a_command_runs_in_a_new_interpreter(command, request):
    """The other tests fork one that has imported everything, which hides a missing import."""
    (arguments, words), variables = COMMANDS[command], {"SLEEP_MS": "50"}
    if command == "simulator":
        variables["NPUVET_SIMULATOR"] = "unpacked"
    elif command == "emulator":
        request.getfixturevalue("emulator")
    elif command == "compat dpu-mt":
        request.getfixturevalue("dpu")()
    elif command == "compat nbg-runner":
        shutil.copy(request.getfixturevalue("nbg_conv").graph, "model.nb")
    elif command == "compat stm32":
        folders.network(Path(), "tvm_stm32").rename("network")
        for number in range(10):
            Path(f"{number:02}.raw").write_bytes(bytes(16))
    done = fresh_npuvet(*command.split(), *arguments.split(), env=variables)
    assert (done.returncode, words in done.stdout + done.stderr) == (0, True), done


@pytest.mark.parametrize("name", NAMES)
def test_a_target_passes_a_model(name, request):
    fixture = request.getfixturevalue
    if needed := {"litert-gpu": "lavapipe", "opencl": "opencl", "cortex-m": "cortex_m"}.get(name):
        fixture(needed)
    if name == "vart":
        run = npuvet.check_models([fixture("dpu")().model], target=name)
    elif name == "openvx":
        reference = npuvet.Reference(fixture("nbg_conv").source)
        run = npuvet.check_models([fixture("nbg_conv").graph], reference=reference, target=name)
    elif name in ("c", "cortex-m"):
        reference = npuvet.Reference("onnx_case/model.onnx")
        run = npuvet.check_models(["given/network"], reference=reference, target=name)
    else:
        selection = npuvet.Selection(ids=[dense(4, "int8" if name == "vela" else "float32")])
        run = npuvet.run_ops(
            selection, target=with_options(name, fixture), python=fixture("tool_chain")(name)
        )
    assert run.target.partition(":")[0] == name
    best = npuvet.Verdict.PASS if built_in(name).runs else npuvet.Verdict.SKIP
    assert {result.verdict for result in run.results} == {best}, run.results


def with_options(name, fixture):
    if name == "command":
        program = [sys.executable, str(Path(__file__).parents[1] / "examples/run_model.py")]
        return (
            f"command:run={shlex.join(program)} {{model}} --input {{inputs}} --output {{outputs}}"
        )
    return fixture("delegate")() if name == "delegate" else name
