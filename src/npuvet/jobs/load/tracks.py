"""A worker group's figures and its verdict, as things stand."""

from __future__ import annotations

from dataclasses import replace

from npuvet.jobs.load.worker_group import WorkerGroup
from npuvet.judge.load import Track
from npuvet.judge.verdict import FAILURES, Result, Verdict
from npuvet.runner.config import left_to_the_cpu

_SLIPS_SHOWN = 3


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
        log=group.log,
        warnings=tuple(group.warnings),
        board=group.board,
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
        slips=sorted(
            stats.slips, key=lambda bad_run: (bad_run.seconds, bad_run.worker, bad_run.run)
        ),
        latency=stats.histogram.latency(),
        timeline=list(points),
    )
    verdict, diagnosis = _verdict(group, track)
    is_news = verdict is Verdict.UNSUPPORTED and group.rules.criteria.no_fallback
    unexpected = verdict in FAILURES or is_news
    return replace(
        track, result=replace(result, verdict=verdict, diagnosis=diagnosis, unexpected=unexpected)
    )


def failed(track: Track, reason: str) -> Track:
    """For more than wrong outputs: for a leak, or for being slow."""
    result = track.result
    verdict = result.verdict if result.verdict in FAILURES else Verdict.FAIL
    diagnosis = f"{reason}\n{result.diagnosis}".strip()
    return replace(
        track, result=replace(result, verdict=verdict, unexpected=True, diagnosis=diagnosis)
    )


def _verdict(group: WorkerGroup, track: Track) -> tuple[Verdict, str]:
    first_run, said, left = group.first_run, [], left_to_the_cpu(group.first)
    if first_run and group.is_wrong_from_the_start:
        said.append(f"its first outputs are wrong: {first_run.ruling.diagnosis}")
    if track.slips:
        kinds = ", ".join(f"{kind.words} ({count:,})" for kind, count in track.kinds.items())
        said.append(f"{track.mismatches:,} of {track.runs:,} runs mismatch: {kinds}")
        said += [bad_run.describe(track.slots) for bad_run in track.slips[:_SLIPS_SHOWN]]
    if group.ending and not (group.ending[0] is Verdict.SKIP and track.mismatches):
        return group.ending[0], "\n".join([group.ending[1], *said])
    if track.mismatches:
        return Verdict.FAIL, "\n".join([*said, left]).strip()
    if first_run and group.is_fallback:
        return Verdict.UNSUPPORTED, left
    if not first_run or not group.stats.later_runs:
        return Verdict.SKIP, "it did not get as far as running under load"
    if first_run.cannot_fail:
        return Verdict.SKIP, "every input gives the same outputs, as a dead device would"
    return Verdict.PASS, left
