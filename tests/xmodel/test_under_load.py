"""`check`, `soak`, `bench` and `compat dpu-mt`, over the real VART runner and a stand-in DPU."""

import re

import numpy as np
import pytest

from npuvet import (
    Inputs,
    NpuvetError,
    Reference,
    Schedule,
    Stress,
    Verdict,
    bench_model,
    check_models,
    run_model,
    run_ops,
    soak_models,
)
from npuvet.formats import reading
from npuvet.judge.load import Kind
from npuvet.reports import outputs
from tests.programs import npuvet
from tests.xmodel import models

FPS = r"^FPS= ([0-9.e+]+) number_of_frames= ([0-9]+) time= ([0-9.]+) seconds\.$"
UNKNOWN_LAYOUT = "DPUCV2DX8G_ISA1_C20B14"
# Each begins after the first outputs, unless it must be told from a healthy device by those alone.
FAULTS = [
    ({"fault": "flip", "after": 30, "every": 7}, Verdict.FAIL, Kind.FLIPPED),
    ({"fault": "skip", "after": 30, "every": 7}, Verdict.FAIL, Kind.STALE),
    ({"fault": "slot", "after": 30}, Verdict.FAIL, Kind.SLOT),
    ({"fault": "slot"}, Verdict.FAIL, Kind.SLOT),
    ({"fault": "dead"}, Verdict.FAIL, Kind.FIRST),
    ({"fault": "wrong"}, Verdict.FAIL, Kind.FIRST),
    ({"fault": "hang", "after": 30}, Verdict.TIMEOUT, None),
]


def dpu_mt(device, threads=2, *words, cwd=None, **variables):
    env = {name: str(value) for name, value in {"SLEEP_MS": 300, **variables}.items()}
    return npuvet("compat", "dpu-mt", device.model, "k_0", threads, *words, env=env, cwd=cwd)


@pytest.mark.full
@pytest.mark.parametrize("batch", [1, 3])
def test_a_right_dpu_passes_every_command(dpu, batch):
    device = dpu(batch=batch, cores=2)
    (model,) = check_models([device.model], Inputs(count=7)).models
    assert (model.verdict, model.results[0].reference) == (Verdict.PASS, "its bit-exact answer")
    assert "No output of the vendor's has confirmed" in model.warnings[0]
    (track,) = soak_models([device.model], stress=Stress(runs=300, workers=3)).tracks
    assert (track.result.verdict, track.batch, track.runs) == (Verdict.PASS, batch, 300)
    assert bench_model(device.model, schedule=Schedule(duration=0.1, warmup=0)).ok

    before, done = device.runs, dpu_mt(device)
    rate, frames, seconds = map(float, re.search(FPS, done.stderr, re.MULTILINE).groups())
    assert done.returncode == 0
    assert frames == (device.runs - before - 6) * batch  # six runs gave the first outputs
    assert rate == pytest.approx(frames / seconds, rel=1e-4)


@pytest.mark.full(but=["*flipped"])
@pytest.mark.parametrize(("fault", "verdict", "kind"), FAULTS)
def test_soak_and_dpu_mt_exit_1(dpu, fault, verdict, kind):
    device, timeout = dpu(batch=3, **fault), 2 if verdict is Verdict.TIMEOUT else 60
    soak = soak_models([device.model], stress=Stress(runs=200), timeout=timeout)
    assert (soak.verdict, soak.exit_status) == (verdict, 1)
    assert kind is None or kind in soak.tracks[0].kinds
    done = dpu_mt(device, 2, "--timeout", timeout, SLEEP_MS=1000 if kind is None else 300)
    assert (done.returncode, bool(re.search(FPS, done.stderr, re.MULTILINE))) == (1, True)


@pytest.mark.full
def test_the_lock_keeps_one_thread_in_the_device(dpu):
    for lock, is_alone in ((1, True), (0, False)):
        device = dpu(cores=4, milliseconds=1)
        assert dpu_mt(device, 4, THREAD_ADD_LOCK=lock).returncode == 0
        assert (device.most_threads == 1) is is_alone


@pytest.mark.full
def test_the_dump_files_have_their_old_names(dpu, tmp_path):
    device = dpu(batch=2, fault="flip", after=10, every=100)
    saving = {"SAVE_INPUT_TO_FILE": 1, "SAVE_ERROR_OUTPUT_TO_FILE": 1}
    assert dpu_mt(device, 1, cwd=tmp_path, SAME_INPUT=1, NUM_OF_REF=2, **saving).returncode == 1
    names = {f"ref_{x}_c_{n}_batch_{b}.bin" for x in ("input", "ouput") for n in "01" for b in "01"}
    assert names == {path.name for path in tmp_path.glob("ref_*_c_*")}
    ramp = np.fromfile(tmp_path / "ref_input_c_1_batch_1.bin", np.int8)
    assert (ramp == np.arange(ramp.size) % 100).all()
    right, wrong = ((tmp_path / f"{x}_t0_0_batch_1_1.bin").read_bytes() for x in ("ref", "out"))
    assert right == (tmp_path / "ref_ouput_c_0_batch_1.bin").read_bytes()
    assert sum(a != b for a, b in zip(right, wrong, strict=True)) == 1


@pytest.mark.full
def test_comparing_can_be_turned_off_and_a_bad_variable_is_named(dpu):
    device = dpu(fault="flip", after=30, every=7)
    done = dpu_mt(device, COPY_OUTPUT=0)
    assert (done.returncode, "Only the first outputs" in done.stderr) == (0, True)
    done = dpu_mt(device, NUM_OF_REF="four")
    assert (done.returncode, "NUM_OF_REF is 'four'" in done.stderr) == (2, True)


@pytest.mark.full
@pytest.mark.parametrize(("fault", "said"), [("fingerprint", "0x1010"), ("absent", "no DPU")])
def test_a_dpu_that_is_another_or_absent_is_exit_2(dpu, fault, said):
    soak = soak_models([dpu(fault=fault).model])
    assert (soak.exit_status, said in soak.results[0].diagnosis) == (2, True)


@pytest.mark.full
def test_weights_of_an_unknown_layout_need_a_reference_or_saved_outputs(dpu, tmp_path):
    path, source = tmp_path / "other.xmodel", tmp_path / "other_int.xmodel"
    path.write_bytes(models.network(dpu=UNKNOWN_LAYOUT))
    source.write_bytes(models.network_source())
    (edge,) = reading.read_any(path).parts({})[0].inputs
    values = np.random.default_rng(0).integers(-128, 128, (4, *edge.shape[1:]), np.int8)
    np.save(tmp_path / "x.npy", values)
    inputs = Inputs(files=[tmp_path / "x.npy"])

    dpu(batch=3)
    unjudged = check_models([path])
    assert (unjudged.exit_status, "--reference" in unjudged.results[0].diagnosis) == (2, True)
    saved = outputs.write(run_model(path, inputs, raw=True), tmp_path / "saved", as_text=False)
    for fault, status in (("", 0), ("wrong", 1)):
        dpu(batch=3, fault=fault)
        assert check_models([path], reference=Reference(source)).exit_status == status
        assert check_models([path], inputs, expect=saved).exit_status == status
    dpu(fault="dead")
    assert soak_models([path], stress=Stress(runs=50)).exit_status


def test_generated_cases_are_refused():
    with pytest.raises(NpuvetError, match="no generated case"):
        run_ops(target="vart")
