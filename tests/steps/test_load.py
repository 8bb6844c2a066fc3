"""`soak` and `bench` run whole sequences in the agent, and check each step."""

import json
from pathlib import Path

import pytest

import npuvet
from npuvet import Criteria, Inputs, NpuvetError, Schedule, Stress, Verdict
from tests import programs
from tests.steps import models

SHORT = Schedule(duration=0.05, warmup=0, workers=[1])


def soaked(path, target=None, steps=12, use_reference=True, **how):
    inputs, stress = Inputs(steps=steps), Stress(**{"runs": 200, **how})
    soak = npuvet.soak_models(
        [path], inputs, None, stress, target=target, use_reference=use_reference
    )
    return soak.tracks[0]


@pytest.mark.parametrize(
    ("make", "target", "how"),
    [
        (models.optimum, None, {}),
        (models.merged, None, {"workers": 1, "reload": 5}),
        (models.model_builder, None, {"use_reference": False}),
        (models.litert, None, {"nondeterministic": True, "workers": 3}),
        (models.variables, "litert-cpu", {"processes": True}),
    ],
)
@pytest.mark.full(but=["litert-*"])
def test_a_sound_device_stays_right_from_sequence_to_sequence(make, target, how):
    track = soaked(make(), target, **how)
    assert (track.result.verdict, track.runs) == (Verdict.PASS, 200), track.result.diagnosis
    assert bool(track.reference) is how.get("use_reference", True)


@pytest.mark.parametrize(
    ("fault", "at", "step", "sequence"),
    [("mask", 10, 3, 1), ("stale", 0, 1, 2), ("late", 46, 6, 1)],
)
@pytest.mark.full(but=["late*"])
def test_a_fault_of_the_state_shows_in_the_outputs_that_follow(fault, at, step, sequence, faulty):
    track = soaked(path := models.optimum(), faulty(path, fault, at), workers=1 + (fault != "late"))
    stepping = track.result.stepping
    assert track.result.verdict is Verdict.FAIL
    assert (stepping.first_wrong_step, stepping.sequence) == (step, sequence)
    assert f"(step {step})" in track.result.diagnosis


def test_bench_times_the_prefill_and_each_step_apart(faulty):
    """The device sleeps, so that each time has a known least."""
    target = faulty(path := models.optimum(), "slow")
    words = ["--duration", "0.05s", "--warmup", 0, "--threads", 1, "-t", target, "--out", "out"]
    done = programs.npuvet("bench", path, "--steps", 8, *words, "--json")
    told = json.loads(done.stdout)
    assert [position for position, _ in told["step_ms"]] == list(range(8, 16))
    assert all(ms >= position for position, ms in told["step_ms"])
    assert (told["first_step_ms"] >= 100, 0 < told["steps_per_second"] <= 1000 / 11.5) == (
        True,
        True,
    )
    assert all(x in done.stderr for x in ("first token", "steps a second", "at context 8 to 9"))
    assert "context length" in npuvet.write_report("out").page.read_text()


@pytest.mark.full
def test_a_fast_wrong_decode_fails_and_a_baseline_is_of_the_same_steps(faulty):
    path, inputs = models.litert(), Inputs(steps=8)
    targets = ["xnnpack", faulty(path, "position", 5)]
    bench = npuvet.bench_model(path, inputs, None, SHORT, targets=targets, out="out")
    assert [track.result.verdict for track in bench.tracks] == [Verdict.PASS, Verdict.FAIL]
    assert Path("out/mismatches/1/actual.npz").exists()
    with pytest.raises(NpuvetError, match="of another model"):
        npuvet.bench_model(path, Inputs(steps=9), Criteria(baseline="out"), SHORT)


@pytest.mark.full
def test_the_page_plots_error_divergence_and_agreement_by_step(faulty, browser):
    target = faulty(path := models.optimum(), "mask", 12)
    npuvet.check_models([path], Inputs(steps=8), target=target, out="out")
    page, trouble = browser.new_page(), []
    page.on("pageerror", trouble.append)
    page.goto(npuvet.write_report("out").page.absolute().as_uri())
    titles = [x.split()[0] for x in page.locator(".plot figcaption b").all_text_contents()]
    assert (titles, trouble) == (["Error", "KL", "Top-1"], [])
    assert len(page.locator(".plot polyline").first.get_attribute("points").split()) == 7
    assert "first wrong step: 5" in page.locator(".model summary").inner_text()
