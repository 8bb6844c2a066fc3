"""An agent that misbehaves cannot hang the host or exhaust its memory."""

import contextlib
import shlex
import sys
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

import npuvet
from npuvet.device import wire
from npuvet.link import process
from npuvet.runner.config import RunConfig
from npuvet.runner.trial import CaseTrial
from npuvet.suites.catalog import find_case
from tests.programs import dense, device, marked_processes

ROGUE = shlex.join([sys.executable, str(Path(__file__).with_name("rogue_agent.py"))])
TIMEOUTS = {"crash": 30, "timeout": 0.5}
BREAKING = ("garbage", "huge reply", "huge header", "objects", "nesting", "wrong form", "beats")


@pytest.mark.parametrize(
    ("behaviour", "verdict"),
    [*((x, "crash") for x in BREAKING), *((x, "timeout") for x in ("chatter", "drip", "silence"))],
)
def test_it_costs_one_case(tmp_path, monkeypatch, behaviour, verdict):
    (python := tmp_path / "python").write_text(f'#!/bin/sh\nexec {ROGUE} "$@"\n')
    python.chmod(0o755)
    monkeypatch.setenv("ROGUE", behaviour)
    monkeypatch.setattr(process, "_EXIT_SECONDS", 0.1)
    trial = CaseTrial(find_case(dense(4)), RunConfig())
    with device("xnnpack", python=str(python), timeout=TIMEOUTS[verdict]) as tested:
        tracemalloc.start()
        result, peak = trial.attempt(tested), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert result.verdict.value == verdict, result.diagnosis
    assert peak < 32 << 20
    assert not marked_processes(f"ROGUE={behaviour}")


@pytest.mark.parametrize(
    ("lie", "verdict"),
    [("is_running=True, busy=0", "timeout"), ("runs=10**9", "crash"), ("bins=[(9e9, 1)]", "crash")],
)
def test_a_soak_ends_though_its_agent_lies(tmp_path, lie, verdict):
    (target := tmp_path / "liar.py").write_text(
        (Path(__file__).parents[2] / "examples/my_target.py").read_text()
        + "from npuvet_device.load.worker import Worker\n"
        + f"Worker.state = lambda self, true=Worker.state: dict(true(self), {lie})\n"
    )
    stress = npuvet.Stress(workers=1, runs=20)
    soak = npuvet.soak_models(
        [dense(4)], stress=stress, target=str(target), timeout=TIMEOUTS[verdict]
    )
    assert soak.verdict.value == verdict


_JSON = st.recursive(
    st.none() | st.integers() | st.floats() | st.sampled_from(["<f4", "O", "i1,i1", "(9,)f8", "("]),
    lambda inner: st.lists(inner, max_size=3),
)


@given(st.lists(st.tuples(_JSON, _JSON), max_size=2) | _JSON)
def test_any_header_gives_small_arrays_or_a_clear_error(listed):
    text = wire.json.dumps([{}, listed]).encode()
    pieces = [b"npv1" + len(text).to_bytes(4, "little"), text]

    def fill(buffer):
        buffer[:] = pieces.pop(0) if pieces else bytes(len(buffer))

    with contextlib.suppress(wire.GarbledError):
        assert sum(array.nbytes for array in wire.decode(fill, 1000)[1]) <= 1000
