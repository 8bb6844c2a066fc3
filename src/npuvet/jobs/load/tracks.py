"""A worker group's figures and its verdict, as things stand."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from npuvet.jobs.load.worker_group import WorkerGroup
from npuvet.judge.compare import Outputs
from npuvet.judge.load import Track
from npuvet.judge.ruling import Comparator, Ruling, decide, files_kept
from npuvet.judge.steps import Stepping
from npuvet.judge.verdict import FAILURES, Result, Verdict
from npuvet.outcome import Ending, Outcome, Reason

_BAD_RUNS_SHOWN = 3
_NOT_RUN = "it did not get as far as running under load"


def track_of(group: WorkerGroup, command: str) -> Track:
    workload, stats, first_run = group.workload, group.stats, group.first_run
    points = stats.timeline.points
    seconds = sum(point.duration for point in points)
    result = Result(
        case=workload.name,
        verdict=Verdict.SKIP,
        op=command,
        dtype=workload.dtype,
        seconds=round(seconds, 3),
        mismatch=first_run.ruling.mismatch if first_run else None,
        agreements=first_run.ruling.agreements if first_run else (),
        reach=workload.vectors.reach_of(first_run.ruling) if first_run else None,
        log=group.log,
        warnings=tuple(group.warnings),
        board=group.board,
        stepping=_stepping(group),
        incidents=tuple(group.incidents),
    )
    track = Track(
        model=workload.name,
        target=str(workload.connection.target),
        digest=workload.digest,
        result=result,
        reference=first_run.reference if first_run else "",
        fallen_back=group.first.fallen_back,
        is_threaded=group.client.is_threaded(workload.connection),
        is_poisoned=group.first.is_poisoned,
        is_bit_for_bit=not group.rules.nondeterministic,
        is_simulated="simulator" in group.environment.versions,
        batch=workload.batch,
        slots=first_run.slots if first_run else 1,
        workers=stats.tallies(),
        compared_runs=stats.later_runs * group.rules.compares,
        seconds=seconds,
        runs_per_second=sum(point.runs for point in points) / (seconds or 1),
        kinds=dict(stats.kinds().most_common()),
        slips=sorted(stats.bad_runs, key=lambda each: (each.seconds, each.worker, each.run)),
        latency=stats.histogram.latency(),
        timeline=list(points),
    )
    no_fallback, comparator = group.rules.criteria.no_fallback, _UnderLoad(group, track)
    outcome = group.first if first_run else Outcome(Ending.CUT_OFF, _NOT_RUN)
    # Wrong outputs stand even if the board was then lost.
    if group.ending and not (group.ending.ending is Ending.CUT_OFF and track.mismatches):
        outcome = group.ending
    ruling = decide(outcome, comparator, no_fallback=no_fallback)
    diagnosis = ruling.diagnosis
    if outcome is group.ending:
        who = "" if group.blamed is None else f"worker {group.blamed}: "
        diagnosis = "\n".join([who + diagnosis, *comparator.mismatches()])
    verdict = ruling.verdict
    unexpected = verdict in FAILURES or (verdict is Verdict.UNSUPPORTED and no_fallback)
    result = replace(
        result, verdict=verdict, reason=ruling.reason, diagnosis=diagnosis, unexpected=unexpected
    )
    result = replace(result, files=files_kept(verdict, group.first if first_run else outcome))
    return replace(track, result=result)


def _stepping(group: WorkerGroup) -> Stepping | None:
    workload, first = group.workload, next(iter(group.stats.bad_runs), None)
    if not workload.stepping or not first:
        return workload.stepping
    sequence = next(n for n, unit in enumerate(workload.units, 1) if first.input in unit)
    return replace(workload.stepping, first_wrong_step=first.step, sequence=sequence)


def failed(track: Track, reason: Reason, said: str) -> Track:
    """For more than wrong outputs: for a leak, or for being slow."""
    result = track.result
    if result.verdict not in FAILURES:
        result = replace(result, verdict=Verdict.FAIL, reason=reason)
    diagnosis = f"{said}\n{result.diagnosis}".strip()
    return replace(track, result=replace(result, unexpected=True, diagnosis=diagnosis))


@dataclass
class _UnderLoad(Comparator):
    """The first outputs have been held to the reference, and the agent holds all others to them."""

    group: WorkerGroup
    track: Track

    @property
    def rejects_inputs(self) -> bool:
        return not self.group.first_run and self.group.workload.vectors.comparator.rejects_inputs

    doubts_inputs = rejects_inputs

    def rule(self, runs: Outputs) -> Ruling:
        if self.rejects_inputs:
            return self.group.workload.vectors.comparator.rule(runs)
        if self.track.mismatches:
            return Ruling(Verdict.FAIL, Reason.WRONG_VALUES, "\n".join(self.mismatches()))
        if not self.group.first_run or not self.group.stats.later_runs:
            return Ruling(Verdict.SKIP, Reason.CUT_OFF, _NOT_RUN)
        if self.group.first_run.cannot_fail:
            said = "every input gives the same outputs, as a dead device would"
            return Ruling(Verdict.SKIP, Reason.CANNOT_FAIL, said)
        return Ruling(Verdict.PASS)

    def mismatches(self) -> Iterator[str]:
        first_run, track = self.group.first_run, self.track
        if first_run and self.group.is_wrong_from_the_start:
            yield f"its first outputs are wrong: {first_run.ruling.diagnosis}"
        if track.slips:
            kinds = ", ".join(f"{kind.words} ({count:,})" for kind, count in track.kinds.items())
            yield f"{track.mismatches:,} of {track.runs:,} runs mismatch: {kinds}"
            yield from (each.describe(track.slots) for each in track.slips[:_BAD_RUNS_SHOWN])
