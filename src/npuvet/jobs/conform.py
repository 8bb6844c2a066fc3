"""The `conform` job: whether a target keeps the promises on which every verdict rests."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace

from npuvet.errors import NpuvetError
from npuvet.files import StrPath
from npuvet.jobs import given
from npuvet.jobs.load.soak import soak_models
from npuvet.jobs.load.stress import Stress
from npuvet.judge.expectations import Criteria
from npuvet.judge.verdict import FAILURES, UNTESTED, Result, Verdict
from npuvet.link.device import Connection, Device
from npuvet.link.lab import Lab, sole_site
from npuvet.link.spec import TargetSpec
from npuvet.outcome import Reason
from npuvet.runner.config import RunConfig
from npuvet.runner.trial import CaseTrial
from npuvet.suites.catalog import find_case

_TYPES = ("float32", "int8", "uint8")
_SIMPLE = (
    "fully_connected/{}/input=1x8/units=5/runs=3",
    "conv2d/{}/input=1x4x5x8/kernel=1x1/filters=6/runs=3",
)
_ORDERED = {
    "inputs come in order": "sub/{}/a=1x2x3x4/b=1x2x3x4",
    "outputs come in order": "split/{}/input=1x2x3x4/axis=3/parts=2x2",
}
_NO_MODEL = b"\xffThis is no model, in any format.\n" * 8
_SOAK = Stress(runs=20, reload=5)


class _Promises(dict[str, Result]):
    def __bool__(self) -> bool:
        """So that `assert conform(...)` fails if one is broken."""
        return not any(result.verdict in FAILURES for result in self.values())


@given.public
def conform(
    target: given.Target,
    criteria: Criteria | None = None,
    *,
    python: StrPath | None = None,
    lab: Lab | None = None,
    timeout: float = Connection.timeout,
) -> dict[str, Result]:
    """Each promise, with the result of the case that tried it, as `npuvet conform` prints them.

    Raises NpuvetError if the target cannot start, or runs none of the simplest cases.
    """
    name = given.target(target)
    criteria, spec = criteria or Criteria(), TargetSpec.for_cases(name)
    config = RunConfig.for_cases(spec, criteria)
    with contextlib.closing(Device(Connection(spec, sole_site(python, lab), timeout))) as device:
        found = _Promises(_promises(device, config))
    first = next(iter(found.values()))
    if first.verdict is Verdict.PASS:
        soak = soak_models(
            [first.case],
            None,
            criteria,
            _SOAK,
            target=name,
            python=python,
            lab=lab,
            timeout=timeout,
        )
        found["two workers run at once, and reload"] = soak.results[0]
    return found


def _promises(device: Device, config: RunConfig) -> Iterator[tuple[str, Result]]:
    def attempt(pattern: str, dtype: str) -> Result:
        return CaseTrial(find_case(pattern.format(dtype)), config).attempt(device)

    for dtype, pattern in itertools.product(_TYPES, _SIMPLE):
        if (first := attempt(pattern, dtype)).verdict not in UNTESTED:
            break
    else:
        raise NpuvetError(f"the target runs none of the simplest cases: {first.diagnosis}.")
    yield "each input gets its own answer", first
    if first.verdict in FAILURES:
        return
    yield "a second model is not the first", attempt(f"{pattern}/seed=1", dtype)
    for promise, ordered in _ORDERED.items():
        yield promise, attempt(ordered, dtype)

    trial = CaseTrial(find_case(first.case), config)
    device.submit(_NO_MODEL, [trial.model.inputs(trial.built.runs[0])])
    junk = Result(case="no model", verdict=Verdict.PASS, op="conform", dtype=dtype)
    if device.collect().runs:
        said = "it gave outputs for a file that is no model"
        junk = replace(junk, verdict=Verdict.FAIL, reason=Reason.WRONG_FORM, diagnosis=said)
    yield "what is no model gets no answer", junk
    yield "it goes on after that", trial.attempt(device)
