"""The `vart` target, over the real VART runner and the stand-in DPU."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import npuvet
from npuvet.device.targets.vart import Vart
from npuvet.errors import NpuvetError
from npuvet.formats.xmodel.reader import XModel
from npuvet.outcome import Ending
from tests.programs import device
from tests.xmodel import models
from tests.xmodel.stand_in import OTHER_FINGERPRINT

NETWORK = models.network()
BOTH = "the model has {:#x} and the DPU has {:#x}"


def samples(part, count):
    random = np.random.RandomState(1)
    return [
        [random.randint(-128, 128, x.shape).astype(np.int8) for x in part.inputs]
        for _ in range(count)
    ]


def trial(content=NETWORK, subgraph="0", count=6, **connection):
    """What came of it, and the numbers of the samples whose outputs are not the reference's."""
    (part,) = XModel(content).parts({"subgraph": subgraph})
    inputs, exact = samples(part, count), part.exact(None)
    with device(f"vart:subgraph={subgraph}", **connection) as tested:
        tested.submit(content, inputs)
        outcome = tested.collect()
    wrong = [
        number
        for number, (sample, outputs) in enumerate(zip(inputs, outcome.runs, strict=False))
        if [x.tolist() for x in outputs] != [x.tolist() for x in exact.outputs(sample)]
    ]
    return outcome, wrong


@pytest.mark.full
@pytest.mark.parametrize("batch", [1, 3])
def test_a_right_dpu_agrees_with_the_reference_in_every_slot(dpu, batch):
    plugged = dpu(batch=batch, cores=2)
    outcome, wrong = trial(count=100)
    assert (outcome.ending, outcome.batch, wrong) == (Ending.DONE, batch, []), outcome.log
    assert len({outputs[0].tobytes() for outputs in outcome.runs}) == 100
    assert {-128, 127} <= set(np.ravel(outcome.runs)), "the model must saturate"
    assert plugged.runs == -(-100 // batch)


@pytest.mark.parametrize("subgraph", ["0", "subgraph_pair"])
def test_indices_and_the_order_of_tensors_are_varts_own(dpu, subgraph):
    dpu(batch=3)
    outcome, wrong = trial(models.branches(), subgraph)
    (part,) = XModel(models.branches()).parts({"subgraph": subgraph})
    assert outcome.on_device == [f"the subgraph {part.label}"], outcome.log
    assert (len(outcome.runs), wrong) == (6, [])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"fault": "flip", "every": 4}, [3]),
        ({"fault": "skip", "every": 2}, [1, 3, 5]),
        ({"fault": "slot", "batch": 3}, [2, 5]),
        ({"fault": "dead", "after": 4}, [4, 5]),
        ({"fault": "wrong"}, [0, 1, 2, 3, 4, 5]),
    ],
    ids=lambda value: value["fault"] if isinstance(value, dict) else "",
)
def test_a_fault_shows_in_the_outputs_that_it_touches(dpu, settings, expected):
    dpu(**settings)
    assert trial()[1] == expected


@pytest.mark.full
@pytest.mark.parametrize(
    ("fault", "ending", "words"),
    [
        ("fingerprint", Ending.REFUSED, BOTH.format(models.FINGERPRINT, OTHER_FINGERPRINT)),
        ("absent", Ending.REFUSED, "VART finds no DPU"),
        ("timeout", Ending.CRASH, "in run 3: the DPU did not finish"),
        ("hang", Ending.TIMEOUT, "in run 3"),
        ("start-status", Ending.ERROR, "status 1 at its start"),
        ("end-status", Ending.ERROR, "1 at its end"),
    ],
)
def test_a_failure_is_explained_and_leaves_no_file(
    dpu, tmp_path, monkeypatch, fault, ending, words
):
    dpu(fault=fault, after=2)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    outcome, _ = trial(timeout=1 if fault == "hang" else 60)
    assert outcome.ending is ending, outcome.log
    assert words in outcome.message, outcome.log
    assert not list(tmp_path.iterdir())


def test_a_file_that_xir_cannot_read_is_refused(dpu):
    dpu()
    with device("vart") as tested:
        tested.submit(NETWORK[:-40], [])
        outcome = tested.collect()
    assert outcome.ending is Ending.REFUSED, outcome.log
    assert "XIR cannot read the model" in outcome.message


def test_the_fingerprints_are_found_in_the_words_of_later_releases():
    cause = Vart.cause(
        "W0101 1 a.cpp:1] CHECK fingerprint fail! model_fingerprint 0xa1 is un-matched with actual "
        "dpu_fingerprint 0xb2. Please re-compile\nF0101 1 a.cpp:2] fingerprint check failure.\n"
    )
    assert BOTH.format(0xA1, 0xB2) in cause.message


@pytest.mark.parametrize(
    ("said", "words", "is_refusal"),
    [
        ("Check failed: !get_factory_methods().empty()", "finds no DPU", True),
        ("Check failed: fd_ > 0 (-1 vs. 0) , open(/boot/dpu.xclbin) failed.", "finds no DPU", True),
        ("[Cannot create runner] cannot open library! lib=x.so", "cannot load its runner", True),
        ("Check failed: retval == 0 (-1 vs. 0) run dpu failed.", "See dmesg", False),
        ("Check failed: state == 4", "VART said 'Check failed: state == 4'", False),
    ],
)
def test_only_an_abort_that_is_known_to_be_no_fault_is_a_refusal(said, words, is_refusal):
    cause = Vart.cause(f"F0101 10:00:00.1 7 a.cpp:2] {said}\n*** Check failure stack trace: ***")
    assert (words in cause.message, cause.is_refusal) == (True, is_refusal)


def test_without_the_fingerprint_check_the_answers_count_and_the_record_says_so(dpu, monkeypatch):
    dpu(fault="fingerprint")
    monkeypatch.setenv("XLNX_ENABLE_FINGERPRINT_CHECK", "0")
    with device("vart") as tested:
        versions = tested.start().versions
        tested.submit(NETWORK, samples(XModel(NETWORK), 1))
        assert tested.collect().ending is Ending.DONE
    assert versions["fingerprint_check"] == "off"
    assert versions["vart"][0].isdigit()


@pytest.mark.parametrize("variable", ["DEBUG_DPU_RUNNER_DRY_RUN", "XLNX_SHORT_CIRCUIT_DPU_CODE"])
def test_it_does_not_start_when_vart_would_skip_the_dpu(dpu, monkeypatch, variable):
    dpu()
    monkeypatch.setenv(variable, "1")
    with device("vart") as tested, pytest.raises(NpuvetError, match=f"{variable} set"):
        tested.start()


def test_another_package_named_xir_is_told_apart(tmp_path, monkeypatch):
    (tmp_path / "xir.py").write_text("class Program: ...")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with device("vart") as tested, pytest.raises(NpuvetError, match="PyPI is unrelated"):
        tested.start()


def test_sessions_run_side_by_side_and_guard_vart_from_bad_arrays(dpu):
    plugged = dpu(cores=2, milliseconds=20, fault="core")
    script = Path(__file__).with_name("sessions.py")
    subprocess.run([sys.executable, script, plugged.model], check=True, timeout=60)
    assert plugged.most_threads >= 2


def test_run_takes_a_compiled_model(dpu, tmp_path):
    plugged, (part,) = dpu(batch=3), XModel(NETWORK).parts({})
    ((image,),) = samples(part, 1)
    np.save(tmp_path / "image.npy", image)
    inputs = npuvet.Inputs(files=[str(tmp_path / "image.npy")])
    (outputs,) = npuvet.run_model(plugged.model, inputs, raw=True).outputs
    assert np.array_equal(outputs.arrays["features"], part.exact(None).outputs([image])[0])
