"""A plug-in that was written for the release works, with every hook and as a package's target."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import npuvet
from tests.released.steps import ADD, DEVICE, MAXIMUM, MINIMUM, MUL, SUB


def ops(target, *ids, **options):
    return npuvet.run_ops(npuvet.Selection(ids=ids), target=target, jobs=1, shrink=0, **options)


def calls():
    """Each hook that was called, with the process that it was called in."""
    return [tuple(line.split()) for line in Path("calls").read_text().splitlines()]


def declaring(old, new):
    text = Path(DEVICE).read_text()
    assert old in text
    Path("other.py").write_text(text.replace(old, new))
    return "other.py"


def test_the_hooks_are_called_in_order_and_in_another_process(samples):
    run = ops(f"{DEVICE}:calls=calls", ADD)
    hooks, processes = zip(*calls(), strict=True)
    assert hooks == ("start", "load", "run", "run", "close")
    assert str(os.getpid()) not in processes
    assert (run.ok, run.versions["firmware"]) == (True, "1.2")


def test_each_answer_of_a_model_gets_its_verdict(samples):
    options = "refuse=MAXIMUM,cpu=MINIMUM,wrong=MUL,raise=SUB"
    results = {
        x.case: x for x in ops(f"{DEVICE}:{options}", ADD, MAXIMUM, MINIMUM, MUL, SUB).results
    }
    assert {case: result.verdict for case, result in results.items()} == {
        ADD: "pass",
        MAXIMUM: "unsupported",
        MINIMUM: "unsupported",
        MUL: "fail",
        SUB: "fail",
    }
    assert "the card has no such op" in results[MAXIMUM].diagnosis
    assert "MINIMUM fell back" in results[MINIMUM].diagnosis
    assert "RuntimeError: the bus is stuck" in results[SUB].log


def test_an_exception_in_start_means_that_the_target_cannot_start(samples):
    with pytest.raises(npuvet.NpuvetError, match="the card is absent"):
        ops(f"{DEVICE}:absent=yes", ADD)


@pytest.mark.full
def test_cases_come_in_the_format_of_the_option(samples):
    (result,) = ops(f"{DEVICE}:format=onnx,wrong=Add", ADD).results
    assert result.mismatch.wrong == 2


def test_a_compiled_model_is_given_as_it_is_and_counters_come_back(samples):
    np.save("x.npy", given := np.arange(60, dtype=np.uint8).reshape(1, 4, 5, 3))
    inference = npuvet.run_model(
        "given/model.nb", npuvet.Inputs(files=["x.npy"]), raw=True, target=DEVICE
    )
    ((output,),) = (each.arrays.values() for each in inference.outputs)
    assert (output.tolist(), inference.counters) == (given.tolist(), {"device_ms": 1.25})


@pytest.mark.parametrize("threads", [True, False])
def test_threads_tells_whether_workers_share_a_process(samples, threads):
    target = declaring("THREADS = True", f"THREADS = {threads}")
    soak = npuvet.soak_models([ADD], stress=npuvet.Stress(workers=2, runs=20), target=target)
    assert (soak.ok, soak.tracks[0].is_threaded) == (True, threads)


def test_via_float_widens_the_allowance(samples):
    def verdict(target):
        criteria = npuvet.Criteria(precision="fp16")
        run = ops(f"{target}:wrong=MUL", "mul/int16/a=2x3/b=2x3", criteria=criteria)
        return run.results[0].verdict

    assert verdict(DEVICE) == "pass"
    assert verdict(declaring("VIA_FLOAT = True", "VIA_FLOAT = False")) == "fail"


def test_a_package_offers_it_in_the_entry_point_group(samples):
    (info := Path("site/acme-1.dist-info")).mkdir(parents=True)
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[npuvet.targets]\nacme = acme_device\n")
    shutil.copy(DEVICE, "site/acme_device.py")
    done = subprocess.run(
        [sys.executable, "-m", "npuvet", "ops", ADD, "--target", "acme:core=1", "--json"],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(["site", *sys.path])},
        capture_output=True,
    )
    said = json.loads(done.stdout)
    assert (said["ok"], said["target"], said["versions"]["firmware"]) == (
        True,
        "acme:core=1",
        "1.2",
    )
