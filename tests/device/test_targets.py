"""What every target must do, and where the device side must run."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import npuvet
from npuvet import Selection, Verdict
from npuvet.device.targets import TARGETS
from npuvet.formats import FORMATS
from npuvet.jobs.standard import Standard
from npuvet.jobs.trial import Trial
from npuvet.link.spec import TargetSpec
from npuvet.precision import Arithmetic
from npuvet.suites.catalog import find_case
from tests.programs import dense, device


@pytest.mark.parametrize("name", [x for x, kind in TARGETS.items() if kind.formats[0] in FORMATS])
def test_target_conforms(name, delegate, request):
    """It starts, places, answers each input on its own, loads model after model, and soaks."""
    if name == "litert-gpu":
        request.getfixturevalue("lavapipe")
    spec = TargetSpec(name)
    standard = Standard(spec.format, Arithmetic(via_float=spec.via_float))
    target = delegate() if name == "delegate" else name
    with device(target) as tested:
        assert "python" in tested.start().versions
        for case_id in (dense(5, "float32"), "add/float32/a=1x2x2x9/b=1x2x2x9/runs=3"):
            trial = Trial(find_case(case_id), standard)
            assert trial.attempt(tested).verdict is Verdict.PASS
            assert len(trial.outcome.on_device) == 1
            assert len({outputs[0].tobytes() for outputs in trial.outcome.runs}) == len(
                trial.problem.runs
            )
    stress = npuvet.Stress(runs=40, reload=10)
    soak = npuvet.soak_models([dense(5, "float32")], stress=stress, target=target)
    assert (soak.verdict, soak.runs) == (Verdict.PASS, 40)


def test_what_a_delegate_leaves_is_unsupported_though_xnnpack_could_run_it(delegate):
    run = npuvet.run_ops(Selection(ids=[dense(4), dense(5)]), target=delegate(refuse_at=5))
    assert [r.case for r in run.results if r.verdict is Verdict.UNSUPPORTED] == [dense(5)]
    assert run.ok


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
