"""A team's figures and its verdict, as things stand."""

from __future__ import annotations

from dataclasses import replace

from npuvet.jobs.load.worker_group import Team
from npuvet.judge.load import Track
from npuvet.judge.verdict import FAILURES, Result, Verdict
from npuvet.runner.config import left_to_the_cpu

_SLIPS_SHOWN = 3


def track_of(team: Team, command: str) -> Track:
    workload, ledger, opening = team.workload, team.ledger, team.opening
    points = ledger.timeline.points
    seconds = sum(point.duration for point in points)
    result = Result(
        case=workload.name,
        verdict=Verdict.SKIP,
        op=command,
        dtype=workload.dtype,
        seconds=round(seconds, 3),
        mismatch=opening.ruling.mismatch if opening else None,
        agreements=opening.ruling.agreements if opening else (),
        log=team.log,
        warnings=tuple(team.warnings),
        board=team.board,
        incidents=tuple(team.incidents),
    )
    track = Track(
        model=workload.name,
        target=str(workload.connection.target),
        digest=workload.digest,
        result=result,
        reference=opening.reference if opening else "",
        fallen_back=team.first.fallen_back,
        is_threaded=team.crew.is_threaded(workload.connection),
        is_poisoned=team.first.is_poisoned,
        is_bit_for_bit=not team.rules.nondeterministic,
        is_simulated="simulator" in team.environment.versions,
        batch=workload.batch,
        slots=opening.slots if opening else 1,
        workers=ledger.tallies(),
        compared_runs=ledger.later_runs * team.rules.compares,
        seconds=seconds,
        runs_per_second=sum(point.runs for point in points) / (seconds or 1),
        kinds=dict(ledger.kinds().most_common()),
        slips=sorted(ledger.slips, key=lambda slip: (slip.seconds, slip.worker, slip.run)),
        latency=ledger.histogram.latency(),
        timeline=list(points),
    )
    verdict, diagnosis = _verdict(team, track)
    is_news = verdict is Verdict.UNSUPPORTED and team.rules.criteria.no_fallback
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


def _verdict(team: Team, track: Track) -> tuple[Verdict, str]:
    opening, said, left = team.opening, [], left_to_the_cpu(team.first)
    if opening and team.is_wrong_from_the_start:
        said.append(f"its first outputs are wrong: {opening.ruling.diagnosis}")
    if track.slips:
        kinds = ", ".join(f"{kind.words} ({count:,})" for kind, count in track.kinds.items())
        said.append(f"{track.mismatches:,} of {track.runs:,} runs mismatch: {kinds}")
        said += [slip.describe(track.slots) for slip in track.slips[:_SLIPS_SHOWN]]
    if team.ending and not (team.ending[0] is Verdict.SKIP and track.mismatches):
        return team.ending[0], "\n".join([team.ending[1], *said])
    if track.mismatches:
        return Verdict.FAIL, "\n".join([*said, left]).strip()
    if opening and team.is_fallback:
        return Verdict.UNSUPPORTED, left
    if not opening or not team.ledger.later_runs:
        return Verdict.SKIP, "it did not get as far as running under load"
    if opening.cannot_fail:
        return Verdict.SKIP, "every input gives the same outputs, as a dead device would"
    return Verdict.PASS, left
