"""Takes cases to their final verdict on one device."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from npuvet.formats.model import InexpressibleError
from npuvet.judge.expectations import Expectations
from npuvet.judge.verdict import Result, skipped
from npuvet.outcome import Reason
from npuvet.runner.config import RunConfig
from npuvet.runner.diagnoser import Diagnoser
from npuvet.runner.health_check import HealthCheck
from npuvet.runner.trial import CaseTrial, Trial, named
from npuvet.suites.case import Case

_GROUP_VALUES = 1 << 20  # a group ends with the case that passes this, which bounds its memory
_SMALL_VALUES = 1 << 16  # a larger case's reference is better computed while the device works


def examine(
    cases: Sequence[Case],
    health: HealthCheck,
    config: RunConfig,
    expectations: Expectations,
    diagnoser: Diagnoser,
) -> Iterator[Result]:
    """Each case's result, in order and as soon as the device has given it."""
    waiting = deque(cases)
    while waiting:
        for prepared in next_group(waiting, config, expectations):
            yield concluded(prepared, health, expectations, diagnoser)


def concluded(
    prepared: CaseTrial | Result,
    health: HealthCheck,
    expectations: Expectations,
    diagnoser: Diagnoser,
) -> Result:
    if isinstance(prepared, Result):
        return prepared
    result = settled(prepared, health.attempt, expectations)
    prepared.require_sound_spec()
    return diagnoser.annotated(prepared, result)


def settled(trial: Trial, attempt: Callable[[Trial], Result], expectations: Expectations) -> Result:
    """Tries it again if the first result is a surprise."""
    first = attempt(trial)
    if not expectations.needs_second_try(first) or first.reason is Reason.BOARD_DOWN:
        return expectations.settle(first)
    second = attempt(trial)
    incidents = (*first.incidents, *second.incidents)
    return replace(expectations.settle(first, second), incidents=incidents)


def next_group(
    waiting: deque[Case], config: RunConfig, expectations: Expectations
) -> list[CaseTrial | Result]:
    """Take cases and prepare their trials, or the results of those that are skipped.

    Each step is done for all of them before the next. A small case's time goes to fetching code,
    and this way a step's code stays in the processor's caches.
    """
    group: list[CaseTrial | Result] = []
    small, values = [], 0
    while waiting and values < _GROUP_VALUES:
        case = waiting.popleft()
        if excluded := config.exclusion(case):
            group.append(skipped(named(case), Reason.NO_MODEL, excluded))
            continue
        if listed := expectations.skips and expectations.skipped(named(case)):
            group.append(listed)
            continue
        group.append(trial := CaseTrial(case, config))
        values += trial.built.size
        if trial.built.size <= _SMALL_VALUES:
            small.append(trial)
    written = []
    for trial in small:
        with contextlib.suppress(InexpressibleError):  # its attempt will say so
            _ = trial.model
            written.append(trial)
    for trial in written:
        _ = trial.expected
    return group
