"""The `shrink` job: the smallest case that fails as a given one does."""

from __future__ import annotations

import math
import os
import time
from dataclasses import dataclass
from pathlib import Path

from npuvet.errors import DeviceLostError, NpuvetError
from npuvet.files import StrPath, require_empty
from npuvet.jobs import culprit_cases, given
from npuvet.judge.expectations import Criteria
from npuvet.judge.verdict import Result
from npuvet.link.device import Connection, Device
from npuvet.link.lab import Lab, sole_site
from npuvet.link.spec import TargetSpec
from npuvet.reference.computing import computing
from npuvet.runner import reproducer
from npuvet.runner.config import RunConfig
from npuvet.runner.runner import Runner
from npuvet.runner.shrinker import Shrinker
from npuvet.suites.catalog import find_case

SECONDS = 60


@dataclass(frozen=True, kw_only=True)
class Shrunk:
    case: str
    """An id that `npuvet ops` takes."""
    result: Result
    start: Result
    """That of the generated case from which it began."""
    tries: int
    seconds: float
    is_finished: bool
    """Whether no smaller case was left to try when the time was up."""


class ShrinkInterrupted(KeyboardInterrupt):
    """Ctrl-C, with the smallest case so far."""

    def __init__(self, shrunk: Shrunk) -> None:
        self.shrunk = shrunk


@given.public
def shrink_case(
    case: StrPath,
    criteria: Criteria | None = None,
    *,
    target: given.Target | None = None,
    python: StrPath | None = None,
    lab: Lab | None = None,
    timeout: float = Connection.timeout,
    duration: float = SECONDS,
    out: StrPath | None = None,
) -> Shrunk:
    """Shrink a case id, or the folder of a culprit from `check`, as `npuvet shrink` does.

    `out` gets a reproducer. Raises NpuvetError if there is no failure to shrink.
    """
    target = given.target(target)
    started, criteria, name = time.monotonic(), criteria or Criteria(), os.fspath(case)
    if not 0 < duration < math.inf:
        raise NpuvetError("a time budget must be above 0.")
    if out is not None:
        require_empty(Path(out))
    saved = culprit_cases.load(Path(name)) if os.path.exists(name) else None
    start_case = None if saved else find_case(name)
    spec = TargetSpec.for_model(target, saved.format) if saved else TargetSpec.for_cases(target)
    connection = Connection(spec, sole_site(python, lab), timeout)
    config = RunConfig.for_cases(spec, criteria)
    if start_case and (reason := config.exclusion(start_case)):
        raise NpuvetError(f"{start_case.id} has no model: {reason}.")

    best, interrupted = None, False
    try:
        with Runner(Device(connection), config) as runner, computing():
            shrinker = Shrinker(runner, duration)
            if saved:
                start = shrinker.first(saved.cases, saved.result)
                problem = "no generated case with its op and shapes fails as it does"
            else:
                assert start_case is not None
                start, problem = shrinker.failure(start_case), "it does not fail"
            if start is None:
                raise NpuvetError(f"there is nothing to shrink in {name}: on {spec}, {problem}.")
            best = start
            for smaller in shrinker.ever_smaller(start):
                best = smaller
            best = best.fully_explained()
    except DeviceLostError as error:
        raise NpuvetError(f"{error.finding}.") from None
    except KeyboardInterrupt:
        if best is None:
            raise
        interrupted = True
    assert start is not None
    shrunk = Shrunk(
        case=best.result.case,
        result=best.result,
        start=start.result,
        tries=shrinker.tries,
        seconds=time.monotonic() - started,
        is_finished=shrinker.is_finished and not interrupted,
    )
    if out is not None:
        try:
            reproducer.write(Path(out), best, runner)
        except NpuvetError as error:
            raise NpuvetError(f"{error} The smallest case is {shrunk.case}") from None
    if interrupted:
        raise ShrinkInterrupted(shrunk)
    return shrunk
