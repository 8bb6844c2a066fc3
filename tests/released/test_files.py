"""Each kind of file that the release wrote is still read, and read whole."""

import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import npuvet
from tests.released import steps
from tests.released.steps import ADD, DEVICE, FAULTY, MUL, RELU, SUB

RUNS = ["ops", "known", "mended", "grouped", "interrupted", "check", "soak", "bench", "kernel"]


def journal(folder):
    return list(map(json.loads, Path(folder, "results.jsonl").read_text().splitlines()))


def read(path):
    return json.loads(Path(path).read_text())


def assert_holds(value, record, path="it"):
    """Every key of the stored record is an attribute or an item of the value, and equal."""
    if isinstance(record, dict):
        for key, inner in record.items():
            held = getattr(value, key) if dataclasses.is_dataclass(value) else value[key]
            assert_holds(held, inner, f"{path}.{key}")
    elif isinstance(record, list):
        for place, (held, inner) in enumerate(zip(value, record, strict=True)):
            assert_holds(held, inner, f"{path}[{place}]")
    else:
        assert value == record, path


def as_of_this_version(folder):
    """A run is resumed only by the version that began it, which is no matter of its format."""
    manifest = read(f"{folder}/run.json")
    manifest["versions"]["npuvet"] = npuvet.__version__
    Path(folder, "run.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("name", RUNS)
def test_a_run_is_read_whole_and_gets_its_page(samples, name):
    report = npuvet.write_report(name)
    run, page = report.saved.run, report.page.read_text()
    assert_holds(run.results, journal(name))
    assert all(result.case in page for result in run.results)

    summary, manifest = read(f"{name}/summary.json"), read(f"{name}/run.json")
    assert (summary.pop("format"), summary.pop("cases")) == (1, len(run.results))
    assert_holds(run, summary)
    assert (run.target, run.versions) == (manifest["target"], manifest["versions"])
    assert_holds(
        report.saved.manifest, {x: manifest[x] for x in ("command", "hardware", "started")}
    )


@pytest.mark.parametrize("name", ["soak", "bench"])
def test_tracks_are_read_whole(samples, name):
    (track,), (stored,) = (
        npuvet.write_report(name).saved.run.tracks,
        read(f"{name}/tracks.json")["tracks"],
    )
    assert track.result.verdict == stored.pop("verdict")
    assert_holds(track, stored)


def test_a_check_names_its_first_wrong_op_and_its_culprit(samples):
    (model,) = npuvet.write_report("check").saved.run.models
    assert (model.path, model.verdict, model.first_wrong_op) == ("block/model.tflite", "fail", 2)
    assert model.culprit == "check/culprits/model.tflite"


@pytest.mark.full(but=["ops"])
@pytest.mark.parametrize("baseline", ["ops", "ops/failures.csv", "known/failures.csv"])
def test_a_baseline_excuses_its_failures_and_holds_its_passes(command, baseline):
    target = f"{DEVICE}:wrong=MUL,refuse=ADD"
    done = command(
        f"ops {ADD} {MUL} {RELU} -t {target} -j 1 --shrink 0 --baseline {baseline} --out new"
    )
    found = {x["case"]: (x["verdict"], x.get("unexpected", False)) for x in journal("new")}
    assert found == {
        ADD: ("unsupported", True),
        MUL: ("expected-fail", False),
        RELU: ("unexpected-pass", True),
    }
    assert done.returncode == 1


def test_a_new_run_compares_with_a_stored_one(command):
    command(f"ops {ADD} {MUL} -t {DEVICE}:wrong=ADD -j 1 --shrink 0 --out new")
    changes = json.loads(command("report ops new --json").stdout)
    assert changes["broke"] == [{"case": ADD, "old": "pass", "new": "fail"}]
    assert changes["fixed"] == [{"case": MUL, "old": "fail", "new": "pass"}]


def test_an_interrupted_run_is_resumed(command):
    as_of_this_version("interrupted")
    earlier = journal("interrupted")
    done = command(f"{steps.STALLING} --out interrupted --resume")
    *kept, last = journal("interrupted")
    assert [(x["case"], x["verdict"]) for x in earlier] == [(ADD, "pass"), (MUL, "fail")]
    assert_holds(kept, earlier)  # with their times, so they did not run again
    assert (done.returncode, last["case"], last["verdict"]) == (1, SUB, "pass"), done.stderr
    assert read("interrupted/summary.json")["stopped"] is None


def test_a_check_is_resumed(command):
    as_of_this_version("check")
    earlier = journal("check")
    Path("check/results.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in earlier[:2]))
    assert command(f"{steps.CHECK} --out check --resume").returncode == 1
    assert_holds(journal("check")[:2], earlier[:2])
    verdicts = [{x["case"]: x["verdict"] for x in each} for each in (journal("check"), earlier)]
    assert verdicts[0] == verdicts[1]


def test_a_check_is_a_baseline(command):
    done = command(f"{steps.CHECK} --baseline check --json")
    assert (done.returncode, json.loads(done.stdout)["counts"]["expected-fail"]) == (0, 2)


def test_a_bench_is_a_baseline(command):
    done = command(f"{steps.BENCH} --baseline bench --max-slowdown 1e9% --json")
    (stored,) = read("bench/tracks.json")["tracks"]
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["baseline_p50_ms"] == stored["latency"]["p50_ms"]


@pytest.mark.parametrize(("options", "verdict"), [("", "pass"), (":wrong=ADD", "fail")])
def test_outputs_are_expected_of_another_device(samples, options, verdict):
    inputs = npuvet.Inputs(files=["block/inputs-1.npz"])
    check = npuvet.check_models(
        ["block/model.tflite"], inputs, expect=["outputs"], target=DEVICE + options
    )
    assert {x.case: x.verdict for x in check.results}["model.tflite/expect"] == verdict


def test_a_culprit_fails_again_and_shrinks(samples):
    culprit, target = Path("check/culprits/model.tflite"), f"{DEVICE}:wrong=ADD"
    inputs = npuvet.Inputs(files=[culprit / "inputs"])
    again = npuvet.check_models([culprit / "model.tflite"], inputs, target=target).results[0]
    stored = read(culprit / "culprit.json")["result"]["mismatch"]
    assert_holds(
        again.mismatch, {x: stored[x] for x in ("index", "actual", "low", "high", "wrong")}
    )
    shrunk = npuvet.shrink_case(culprit, target=target, duration=1)
    assert (shrunk.case.split("/")[:2], shrunk.result.verdict) == (["add", "int8"], "fail")


def test_a_soak_s_mismatch_runs_again(samples):
    (folder,) = Path("soak/mismatches").iterdir()
    inputs = npuvet.Inputs(files=[folder / "inputs.npz"])
    (outputs,) = npuvet.run_model("case/model.tflite", inputs, raw=True, target=DEVICE).outputs
    with np.load(folder / "expected.npz") as expected:
        np.testing.assert_equal(dict(outputs.arrays), dict(expected))


@pytest.mark.parametrize(("name", "format"), [("case", "tflite"), ("onnx_case", "onnx")])
def test_a_case_is_written_with_the_same_data_and_its_model_passes(samples, name, format):
    npuvet.write_case(read(f"{name}/case.json")["case"], "again", format=format)
    archives = sorted(Path(name).glob("*.npz"))
    assert len(archives) == 4
    for path in archives:
        with np.load(path) as stored, np.load(Path("again", path.name)) as now:
            for key in stored:
                np.testing.assert_allclose(now[key], stored[key], rtol=1e-12, err_msg=key)
    inputs = npuvet.Inputs(files=sorted(Path(name).glob("inputs-*")))
    assert npuvet.check_models([f"{name}/model.{format}"], inputs, target=DEVICE).ok


@pytest.mark.parametrize("folder", ["shrunk", "grouped/reproducers/1"])
def test_a_reproducer_runs_and_its_case_fails_as_it_did(samples, folder):
    script = [sys.executable, f"{folder}/reproduce.py"]
    assert subprocess.run(script).returncode == 1
    assert subprocess.run([*script, "wrong=nothing"]).returncode == 0
    seen = read(f"{folder}/reproducer.json")
    (result,) = npuvet.run_ops(
        npuvet.Selection(ids=[seen["case"]]), target=FAULTY, shrink=0
    ).results
    assert result.verdict == seen["verdict"] == "fail"
