"""The `bench` job: how fast targets are, beside whether they are right."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

from npuvet.errors import NpuvetError
from npuvet.files import StrPath
from npuvet.jobs import given
from npuvet.jobs.load.driver import LoadDriver
from npuvet.jobs.load.gate import MAX_SLOWDOWN, Gate
from npuvet.jobs.load.profiling import profile_of
from npuvet.jobs.load.timing import Schedule, Stopwatch, timed
from npuvet.jobs.load.worker_group import WorkerGroup
from npuvet.jobs.load.workload import sole_candidate, workloads_of
from npuvet.jobs.models import Opener
from npuvet.judge.expectations import Criteria
from npuvet.judge.load import Bench, Track
from npuvet.link.device import Connection
from npuvet.link.lab import Lab, sites
from npuvet.reference.runtimes import ReferenceRuntimes

_INPUTS = 4
_STATEFUL = "The model has a state, so only its first outputs are checked."


@given.public
def bench_model(
    model: given.Model,
    inputs: given.AnyInputs | None = None,
    criteria: Criteria | None = None,
    schedule: Schedule | None = None,
    *,
    targets: given.Target | Sequence[given.Target | None] = (),
    max_slowdown: float = MAX_SLOWDOWN,
    max_tail_slowdown: float | None = None,
    max_load_slowdown: float | None = None,
    max_memory_growth: float | None = None,
    profile: bool = False,
    nondeterministic: bool = False,
    reference: given.AnyReference | None = None,
    use_reference: bool = True,
    python: StrPath | None = None,
    lab: Lab | None = None,
    timeout: float = Connection.timeout,
    out: StrPath | None = None,
    progress: Callable[[Bench], None] | None = None,
) -> Bench:
    """Time a model or a case id on each target and board, as `npuvet bench` does.

    The criteria's `baseline` is the folder of an earlier bench, and each limit is a percentage.
    Raises NpuvetError for bad input, or a target that cannot start.
    """
    model, inputs, reference = given.model(model), given.inputs(inputs), given.reference(reference)
    names = list(map(given.target, given.listed(targets)))
    criteria, schedule = criteria or Criteria(), schedule or Schedule()
    asked = {"tail": max_tail_slowdown, "load": max_load_slowdown, "memory": max_memory_growth}
    limits = {kind: limit for kind, limit in asked.items() if limit is not None}
    if limits and not criteria.baseline:
        raise NpuvetError("a limit on the tail, the load or memory needs a --baseline.")
    gate = Gate(Path(criteria.baseline), max_slowdown, limits) if criteria.baseline else None
    boards = sites(python, lab)
    found = [
        sole_candidate(model, Opener(x, reference, boards[0], timeout)) for x in names or [None]
    ]
    with LoadDriver(criteria, out, boards[0]) as driver:
        workloads = workloads_of(
            found,
            _INPUTS,
            inputs,
            criteria,
            reference,
            driver.runtimes,
            use_reference=use_reference,
        )
        workloads = [each.on(site) for site in boards for each in workloads]
        if gate:
            gate.match(workloads)
        groups, rules = [], replace(driver.rules, nondeterministic=nondeterministic, is_timed=True)
        for each in workloads:
            client = driver.client(processes=schedule.processes)
            own = replace(rules, compares=not each.is_stateful)
            groups.append(group := WorkerGroup(each, client, client.start(each.connection), own))
            group.warnings += [_STATEFUL] * each.is_stateful
        return driver.drive(
            Bench, _Benching(groups, schedule, gate, driver.runtimes if profile else None), progress
        )


class _Benching:
    stopped: str | None = None
    losses: Mapping[str, str] = MappingProxyType({})

    def __init__(
        self,
        groups: Sequence[WorkerGroup],
        schedule: Schedule,
        gate: Gate | None,
        runtimes: ReferenceRuntimes | None,
    ) -> None:
        """With `runtimes`, for the operands of ops that are timed alone, it ends in a profile."""
        self._runtimes = runtimes
        self.groups, self._schedule, self._gate = groups, schedule, gate
        self._stopwatches = list(map(Stopwatch, groups))

    def steps(self) -> Iterator[None]:
        yield from timed(self._stopwatches, self._schedule)
        for stopwatch in self._stopwatches:
            stopwatch.finish(self._schedule.duration)
        for stopwatch in self._stopwatches if self._runtimes else ():
            stopwatch.group.client.close()  # a device may be open to only one process
        for stopwatch in self._stopwatches:
            group, latency = stopwatch.group, stopwatch.group.stats.histogram.latency()
            if self._runtimes and latency and not group.ending:
                stopwatch.profile = profile_of(group.workload, latency.p50_ms, self._runtimes)
                yield

    def tracks(self) -> list[Track]:
        tracks = []
        for place, track in enumerate(stopwatch.track() for stopwatch in self._stopwatches):
            case = track.model + f"@{place + 1}" * bool(place)
            track = replace(track, result=replace(track.result, case=case))
            tracks.append(self._gate.passed(place, track) if self._gate else track)
        return tracks
