"""The `opencl` target with npuvet's own kernels."""

import itertools

import pytest

import npuvet
from npuvet import NpuvetError, Selection, Verdict
from npuvet.device.opencl.plan import Plan
from npuvet.runner.trial import CaseTrial
from npuvet.suites.catalog import find_case
from tests.opencl.specs import config_of, shape, tried
from tests.programs import device

PADDLE_LITE = list(itertools.product((1, 72, 143), (1, 32, 63, 94), (1, 122)))


@pytest.mark.full
def test_the_suite_passes_on_pocl_with_paddle_lites_shapes_and_a_speed(opencl):
    run = npuvet.run_ops(target="opencl:platform=portable", jobs=1)
    assert {result.verdict for result in run.results} == {Verdict.PASS}
    assert {result.op for result in run.results} == {"fully_connected", "batch_matmul"}
    assert "Portable Computing Language" in run.versions["platform"]
    passed = {result.case.partition("/runs=")[0]: result.counters for result in run.results}
    for (m, k, n), data in itertools.product(PADDLE_LITE, ("", "/data=small")):
        counters = passed[shape(m, k, n, data)]
        assert counters.keys() == {"build_ms", "device_ms", "transfer_ms", "gflops"}
        flops = counters["gflops"] * counters["device_ms"] * 1e6
        assert flops == pytest.approx(2 * m * k * n, rel=0.01)


@pytest.mark.full
def test_pocl_without_a_linker_tests_nothing_and_is_not_blamed(opencl, tmp_path):
    lab = npuvet.Lab(env={"PATH": str(tmp_path), "POCL_CACHE_DIR": str(tmp_path)})
    selection = Selection(ids=[shape(4, 8, 4)])
    run = npuvet.run_ops(selection, target="opencl:platform=portable", lab=lab)
    assert run.exit_status == 2
    assert "install binutils" in run.results[0].diagnosis


def test_whole_numbers_leave_no_allowance():
    for m, k, n in PADDLE_LITE:
        trial = CaseTrial(find_case(shape(m, k, n, "/data=small")), config_of(None))
        assert all((bounds.low == bounds.high).all() for (bounds,) in trial.expected)


@pytest.mark.full
@pytest.mark.parametrize(
    "case",
    [
        shape(1, 71, 3),
        shape(1, 2, 1, "/bias=no"),
        shape(7, 5, 19, "/activation=relu6"),
        shape(50, 3, 33, "/bias=no"),
        "batch_matmul/float32/a=2x1x9x11/b=3x11x10",
        "batch_matmul/float32/a=11x9/b=2x10x11/transpose_a=yes/transpose_b=yes",
    ],
)
def test_the_kernels_are_clean_under_oclgrind(oclgrind, case):
    result = tried(oclgrind, None, case)
    assert (result.verdict, result.counters["oclgrind"]) == (Verdict.PASS, 1), result.diagnosis


def test_what_is_too_large_for_oclgrind_is_no_pass(oclgrind):
    result = tried(oclgrind, None, shape(64, 65, 64))
    assert result.verdict is Verdict.SKIP
    assert "oclgrind_limit=266240" in result.diagnosis


def test_fp16_is_computed_in_half_or_refused(pocl):
    trial = CaseTrial(find_case(shape(3, 5, 7)), config_of(None, precision="fp16"))
    assert "-DHALF" in Plan.decode(trial.model.content).stages[0].options
    result = trial.attempt(pocl)
    if result.verdict is Verdict.PASS:  # from PoCL 4
        assert all((y == y.astype("float16")).all() for (y,) in trial.outcome.runs)
    else:
        assert result.verdict is Verdict.UNSUPPORTED
        assert "cl_khr_fp16" in result.diagnosis


@pytest.mark.full
def test_the_target_conforms(opencl):
    found = npuvet.conform("opencl:platform=portable")
    untried = {promise for promise, result in found.items() if result.verdict is not Verdict.PASS}
    assert len(found) == 7
    assert untried == {"inputs come in order", "outputs come in order"}  # ops that it has not


def test_another_op_is_a_skip(pocl):
    assert tried(pocl, None, "relu/float32/input=4").verdict is Verdict.SKIP


def test_a_device_that_is_not_there_is_answered_with_those_that_are(opencl):
    with device("opencl:device=no such") as tested, pytest.raises(NpuvetError) as error:
        tested.start()
    assert "platform=0,device=0: " in str(error.value)


def test_the_default_suite_follows_the_target():
    assert npuvet.list_cases(target="opencl") == npuvet.list_cases(Selection(suite="opencl"))
