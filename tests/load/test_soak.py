"""What a soak catches through the real test delegate, and what it lets pass."""

import numpy as np
import pytest

from npuvet import Criteria, Inputs, NpuvetError, Stress, Verdict, soak_models
from npuvet.judge.load import Kind
from tests import networks
from tests.programs import dense

CASE = dense(16)
FLOATS = "fully_connected/float32/input=4x200/units=16"


@pytest.fixture
def soak(delegate):
    def run(model=CASE, *, runs=600, device=None, inputs=None, criteria=None, call=None, **stress):
        target, how = delegate(**device or {}), Stress(runs=runs, **stress)
        whole = soak_models([model], inputs, criteria, how, target=target, **call or {})
        assert whole.exit_status == {"pass": 0, "skip": 2, "unsupported": 2}.get(whole.verdict, 1)
        return whole.tracks[0]

    return run


@pytest.mark.full
def test_a_million_healthy_runs_raise_no_alarm_and_state_their_bound():
    soak = soak_models([CASE], stress=Stress(runs=1_000_000, processes=True))
    (track,) = soak.tracks
    assert (soak.verdict, soak.runs, soak.mismatches) == (Verdict.PASS, 1_000_000, 0)
    assert not [trend for trend in track.trends if trend.is_leak]
    assert not track.result.warnings
    assert track.failure_rate_below == pytest.approx(3e-6, rel=0.01)
    assert sum(point.runs for point in track.timeline) == track.latency.runs == track.compared_runs


@pytest.mark.full
def test_one_flipped_bit_in_10_000_runs_is_recorded_and_saved(soak, tmp_path):
    track = soak(runs=20_100, device={"flip_every": 10_000}, call={"out": tmp_path})
    assert track.result.verdict is Verdict.FAIL
    assert track.failure_rate_below is None
    found = {(x.worker, x.run, x.output, x.slot, x.kind, x.bits) for x in track.slips}
    assert found == {(worker, 10_000, 0, 3, Kind.FLIPPED, 1) for worker in (0, 1)}
    expected, actual = (
        np.load(tmp_path / track.slips[0].saved / f"{role}.npz") for role in ("expected", "actual")
    )
    (name,) = actual.files
    assert np.argwhere(expected[name] != actual[name]).tolist() == [[3, 15]]


@pytest.mark.full
@pytest.mark.parametrize(
    ("option", "kind"), [("stale_every", Kind.STALE), ("skip_every", Kind.UNWRITTEN)]
)
def test_a_rare_wrong_run_is_told_by_its_kind(soak, option, kind):
    assert soak(device={option: 100}).kinds == {kind: 6}


@pytest.mark.full
def test_only_the_first_mismatches_are_kept_and_all_are_counted(soak, tmp_path):
    track = soak(runs=30_000, device={"flip_every": 10}, call={"out": tmp_path})
    assert (track.mismatches, len(track.slips)) == (3000, 1000)
    assert len(list((tmp_path / "mismatches").iterdir())) == 8


def test_a_race_shows_between_threads_and_not_under_the_lock_or_between_processes(soak):
    assert soak(device={"race": 1}).kinds[Kind.CROSSED] > 0
    assert soak(device={"race": 1}, lock=True).result.verdict is Verdict.PASS
    assert soak(device={"race": 1}, processes=True).result.verdict is Verdict.PASS


@pytest.mark.full
def test_the_lock_holds_between_processes_and_starves_none(soak, tmp_path):
    device = {"race_file": tmp_path / "scratch"}
    assert soak(runs=4000, device=device, processes=True).kinds[Kind.CROSSED] > 0
    track = soak(runs=None, duration=0.3, device=device, processes=True, lock=True, workers=3)
    assert track.result.verdict is Verdict.PASS
    assert min(worker.runs for worker in track.workers) > 5


@pytest.mark.parametrize(
    ("device", "kind"),
    [
        ({"wrong_at": 16}, Kind.FIRST),
        ({"fault": "stale_output"}, Kind.STALE),
        ({"fault": "unwritten_output"}, Kind.UNWRITTEN),
    ],
)
def test_an_always_wrong_device_sets_no_golden_outputs(soak, device, kind):
    track = soak(device=device)
    assert track.result.verdict is Verdict.FAIL
    assert "first outputs are wrong" in track.result.diagnosis
    assert kind in track.kinds
    assert not track.compared_runs


@pytest.mark.full
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_a_real_model_is_judged_by_its_spread(soak, tmp_path, dtype):
    model = networks.classifier(tmp_path, dtype)
    healthy = soak(model, runs=50)
    assert (healthy.result.verdict, healthy.fallen_back) == (Verdict.PASS, ["SOFTMAX"])
    assert soak(model, runs=50, device={"wrong_at": 10}).result.verdict is Verdict.FAIL
    strict = soak(model, criteria=Criteria(no_fallback=True), runs=50).result
    assert (strict.verdict, strict.unexpected) == (Verdict.UNSUPPORTED, True)


def test_a_file_of_one_op_is_held_to_that_ops_allowance(soak, tmp_path):
    track = soak(networks.of_case(tmp_path, CASE), device={"flip_every": 1})
    assert (track.reference, track.result.verdict) == ("exact arithmetic", Verdict.FAIL)


def test_shared_inputs_show_a_worker_that_differs_even_with_no_reference(soak):
    track = soak(device={"odd_session": 2}, call={"use_reference": False})
    assert [bool(worker.mismatches) for worker in track.workers] == [False, True]
    assert "There is no reference" in track.result.warnings[0]


@pytest.mark.parametrize(
    ("model", "fault", "verdict"),
    [(CASE, "unwritten_output", Verdict.FAIL), (FLOATS, "unwritten_output", Verdict.SKIP)],
)
def test_with_no_reference_a_dead_device_is_no_pass(soak, model, fault, verdict):
    track = soak(model, device={"fault": fault}, call={"use_reference": False})
    assert track.result.verdict is verdict


def test_one_input_that_leaves_only_poison_is_no_pass_either(soak):
    device, call = {"fault": "unwritten_output"}, {"use_reference": False}
    track = soak(FLOATS, device=device, inputs=Inputs(count=1), call=call)
    assert track.result.verdict is Verdict.SKIP


@pytest.mark.parametrize("processes", [False, True])
def test_a_hang_after_200_runs_is_a_timeout(soak, processes):
    track = soak(device={"hang_after": 200}, processes=processes, call={"timeout": 0.5})
    assert track.result.verdict is Verdict.TIMEOUT
    assert "in run 201" in track.result.diagnosis
    assert "waiting for the interrupt" in track.result.log


@pytest.mark.parametrize(
    ("device", "verdict", "said"),
    [
        ({"crash_after": 200}, Verdict.CRASH, "SIGSEGV under load"),
        ({"crash_free_at": 16}, Verdict.CRASH, "while closing the model"),
        ({"error_after": 50}, Verdict.FAIL, "in run 51: test delegate: out of job slots"),
        ({"refuse_at": 16}, Verdict.UNSUPPORTED, "fell back to the CPU"),
    ],
)
def test_each_other_ending_has_its_verdict(soak, device, verdict, said):
    result = soak(device=device).result
    assert result.verdict is verdict
    assert said in result.diagnosis


def test_leaks_are_reported_and_fail_on_request(soak):
    device = {"leak_bytes": 20_000, "leak_file_every": 10, "delay_ms": 1}
    track = soak(runs=None, duration=1.5, device=device, fail_on_leak=True)
    assert [trend.what for trend in track.trends] == ["memory", "files"]
    assert (track.result.verdict, track.mismatches) == (Verdict.FAIL, 0)


def test_reloading_starts_a_session_afresh_and_meets_what_only_many_loads_cause(soak):
    assert soak(device={"crash_after": 100}, reload=100).result.verdict is Verdict.PASS
    track = soak(FLOATS, device={"fault": "nan_after_compiles"}, reload=10)
    assert track.result.verdict is Verdict.FAIL


@pytest.mark.full
@pytest.mark.parametrize("as_file", [False, True])
def test_a_runtime_that_sums_in_any_order_needs_the_option_which_still_catches_faults(
    soak, tmp_path, as_file
):
    model = networks.classifier(tmp_path, "float32") if as_file else FLOATS
    strict = soak(model, runs=100, device={"any_order": 1}).result
    assert strict.verdict is Verdict.FAIL
    assert "--nondeterministic" in strict.warnings[-1]
    loose = {"runs": 100, "nondeterministic": True}
    assert soak(model, device={"any_order": 1}, **loose).result.verdict is Verdict.PASS
    assert soak(model, device={"any_order": 1, "stale_every": 20}, **loose).mismatches == 4


def test_fail_fast_stops_at_the_first_mismatch(delegate):
    stress = Stress(duration=200, fail_fast=True)
    soak = soak_models([CASE], stress=stress, target=delegate(flip_every=500))
    assert (soak.exit_status, soak.stopped) == (1, "at the first mismatch.")


def test_a_model_with_a_state_passes_since_it_is_loaded_for_each_run(tmp_path):
    soak = soak_models([networks.recurrent(tmp_path)], stress=Stress(runs=60), target="litert-cpu")
    assert (soak.verdict, soak.runs) == (Verdict.PASS, 60)


def test_models_run_at_once_and_only_the_wrong_one_fails(delegate):
    target = delegate(flip_every=100, refuse_at=5)
    soak = soak_models([CASE, dense(5)], stress=Stress(runs=300), target=target)
    assert [x.result.verdict for x in soak.tracks] == [Verdict.FAIL, Verdict.UNSUPPORTED]


@pytest.mark.full
def test_each_format_gets_its_own_target_and_free_axes_their_files(tmp_path):
    models = [networks.classifier(tmp_path), networks.encoder(tmp_path)]
    soak = soak_models(models, stress=Stress(runs=100))
    assert (soak.target, soak.runs, soak.ok) == ("xnnpack, onnxruntime", 200, True)
    for length in (3, 4, 5):
        ids = np.arange(length)[None] % 5
        np.savez(tmp_path / f"{length}.npz", ids=ids, attention_mask=np.ones_like(ids))
    inputs = Inputs(files=sorted(tmp_path.glob("*.npz")))
    assert soak_models(models[1:], inputs, stress=Stress(runs=100)).ok


def test_it_runs_under_python_38(soak, board_python):
    call = {"python": board_python}
    track = soak(device={"stale_every": 100}, lock=True, nondeterministic=True, call=call)
    assert track.kinds == {Kind.STALE: 6}


@pytest.mark.parametrize("workers", [1, 2, 5])
@pytest.mark.parametrize("inputs", [1, 2, 3, 6, 17])
def test_every_input_is_run_and_no_worker_repeats_one_in_a_row(workers, inputs):
    cycles = Stress(workers=workers).cycles(inputs)
    assert set().union(*cycles) == set(range(inputs))
    assert all(len(set(cycle)) == len(cycle) >= min(inputs, 2) for cycle in cycles)
    assert set(cycles[0]).intersection(*cycles)


@pytest.mark.parametrize(
    "stress", [{"workers": 0}, {"workers": 257}, {"runs": 0}, {"duration": 0}, {"reload": -1}]
)
def test_a_stress_that_means_nothing_is_refused(stress):
    with pytest.raises(NpuvetError):
        Stress(**stress)
