"""What every target must do, and where the device side must run."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import npuvet
from npuvet import Selection, Verdict
from npuvet.device.targets import NAMES, built_in
from npuvet.formats import FORMATS
from tests.programs import dense


# The examples' test holds `command` to the same, and tests/opencl its target. The others take no
# generated case.
@pytest.mark.full(but=["delegate", "onnxruntime"])
@pytest.mark.parametrize(
    "name",
    [
        x
        for x in NAMES
        if not FORMATS[built_in(x).formats[0]].is_compiled and x != "command" and built_in(x).runs
    ],
)
def test_target_conforms(name, delegate, tool_chain, request):
    if name == "litert-gpu":
        request.getfixturevalue("lavapipe")
    found = npuvet.conform(delegate() if name == "delegate" else name, python=tool_chain(name))
    untried = {x for x, result in found.items() if result.verdict is not Verdict.PASS}
    assert len(found) == 7
    assert untried <= {"inputs come in order", "outputs come in order"}
    assert all(found[x].verdict is Verdict.UNSUPPORTED for x in untried), found


def test_what_a_delegate_leaves_is_unsupported_though_xnnpack_could_run_it(delegate):
    run = npuvet.run_ops(Selection(ids=[dense(4), dense(5)]), target=delegate(refuse_at=5))
    assert [r.case for r in run.results if r.verdict is Verdict.UNSUPPORTED] == [dense(5)]
    assert run.ok


@pytest.mark.full(but=["delegate"])
@pytest.mark.parametrize("name", ["xnnpack", "litert-ref", "litert-cpu", "delegate"])
def test_target_runs_under_tflite_runtime_on_python_38(name, delegate, board_python):
    selection = Selection(pattern="^(conv2d/int8|add/float32)/", shard=(1, 20))
    target = delegate() if name == "delegate" else name
    run = npuvet.run_ops(selection, target=target, python=board_python)
    assert run.versions["python"].startswith("3.8.")
    assert "tflite_runtime" in run.versions
    assert run.ok, run.unexpected


def test_the_device_side_imports_nothing_else_of_npuvet():
    for path in Path(npuvet.__file__).with_name("device").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 8))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert "npuvet" not in ast.unparse(node), path


def test_no_runtime_loads_in_the_callers_process():
    script = (
        "import npuvet\n"
        f"assert npuvet.run_ops(npuvet.Selection(ids=[{dense(3)!r}])).ok\n"
        "assert 'pywrap' not in open('/proc/self/maps').read()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_each_built_in_target_is_listed_under_its_own_name():
    assert tuple(built_in(name).name for name in NAMES) == NAMES
