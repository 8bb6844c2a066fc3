"""A soak or a bench in words and figures, for the terminal and the page alike."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator, Sequence

from npuvet.judge.latency import Latency
from npuvet.judge.load import Bench, Load, Track, stretches
from npuvet.judge.verdict import Verdict
from npuvet.reports.reach import reach_facts
from npuvet.reports.steps import extent, feeding_facts

_WORKERS_SHOWN, _MEASURES_SHOWN = 16, 12


def figure(value: float | None, unit: str = "") -> str:
    """To three digits or all its whole ones, and never with an exponent."""
    if value is None:
        return "-"
    places = 0 if abs(value) >= 99.95 else 2 - int(f"{value:.2e}".partition("e")[2])
    return f"{value:,.{places}f} {unit}".strip()


def counter(name: str, value: float | None) -> tuple[str, str]:
    heading = name.replace("_ms", "'s own time").replace("_", " ")
    if name.endswith("_ms") or value is None:
        return heading, figure(value, "ms")
    return heading, f"{value:,.0f}"


def progress_line(run: Load) -> str:
    if isinstance(run, Bench):
        medians = (figure(x.latency.p50_ms if x.latency else None, "ms") for x in run.tracks)
        return f"{run.seconds:,.0f} s: p50 {', '.join(medians)}"
    tracks = run.tracks
    line = f"{max(x.seconds for x in tracks):,.0f} s: {sum(x.runs for x in tracks):,} runs"
    line += f", {figure(sum(x.runs_per_second for x in tracks))} a second"
    line += f", {sum(x.mismatches for x in tracks):,} wrong"
    for last in tracks[0].timeline[-1:]:
        line += f", {last.memory_mb:,.0f} MB"
        line += f", {last.temperature:.0f} °C" if last.temperature else ""
    return line


def soak_facts(track: Track) -> Iterator[tuple[str, str]]:
    if not track.workers:
        return
    count, kind = len(track.workers), "thread" if track.is_threaded else "process"
    workers = f"{count} {kind}{('es' if kind == 'process' else 's') * (count > 1)}"
    workers += ", with those that took over," * bool(track.result.incidents)
    if track.seconds:
        frames = f" ({figure(track.runs_per_second * track.batch)} frames)" * (track.batch > 1)
        rate = f"{figure(track.runs_per_second)}{frames} a second"
        yield "runs", f"{track.runs:,} by {workers} in {track.seconds:,.1f} s, {rate}"
    if track.mismatches and count > 1:
        shares = (f"{x.mismatches:,} of {x.runs:,}" for x in track.workers[:_WORKERS_SHOWN])
        yield "by worker", ", ".join(shares) + ", ..." * (count > _WORKERS_SHOWN)
    if latency := track.latency:
        each = {"p50": latency.p50_ms, "p99": latency.p99_ms, "max": latency.max_ms}
        times = ", ".join(f"{name} {figure(ms, 'ms')}" for name, ms in each.items())
        yield "latency", times + ", on a simulator" * track.is_simulated
    if track.timeline:
        last = track.timeline[-1]
        held = f"{last.memory_mb:,.0f} MB, {last.open_files:,} open files"
        hottest = max(filter(None, (x.temperature for x in track.timeline)), default=None)
        yield "at the end", held + (f"; at most {hottest:.0f} °C" if hottest else "")
    if stepping := track.result.stepping:
        yield "steps", f"{extent(stepping)}, then a second sequence, again and again"
        yield from feeding_facts(stepping)
    yield "checked", checked(track)
    if track.result.reach and not track.mismatches:
        yield from reach_facts(track.result.reach)
    if bound := track.failure_rate_below:
        yield "bound", f"fewer than 1 run in {figure(1 / bound)} fails, with 95% confidence"


def checked(track: Track) -> str:
    said = f"first outputs against {track.reference or 'no reference'}"
    if track.compared_runs:
        said += f", then {track.compared_runs:,} runs"
        said += " bit for bit" if track.is_bit_for_bit else " within the allowance"
        said += "; outputs cannot be poisoned" * (not track.is_poisoned)
    return said


def flag(track: Track) -> str:
    """What a reader must know before trusting a time."""
    verdict = track.result.verdict
    flags = {
        "WRONG": bool(track.mismatches),
        verdict.upper(): verdict in (Verdict.CRASH, Verdict.TIMEOUT),
        "FELL BACK": bool(track.fallen_back) and verdict is Verdict.UNSUPPORTED,
        "partly on the CPU": bool(track.fallen_back) and verdict is not Verdict.UNSUPPORTED,
        "no reference": bool(track.latency) and not track.reference,
        "simulator": track.is_simulated,
    }
    return ", ".join(word for word, applies in flags.items() if applies)


def bench_rows(tracks: Sequence[Track]) -> Iterator[list[str]]:
    """A heading, and then a cell for each target. A row with no figure in it is left out."""
    timings = [track.timing for track in tracks if track.timing]
    counts = sorted({count for each in timings for count in each.throughput}, key=int)
    counters = dict.fromkeys(name for each in timings for name in each.counters)
    columns = [dict(_cells(track, tracks[0], counts, list(counters))) for track in tracks]
    for heading in dict.fromkeys(heading for column in columns for heading in column):
        cells = [column.get(heading, "-") for column in columns]
        if set(cells) != {"-"}:
            yield [heading, *cells]


def _cells(
    track: Track, first: Track, counts: Sequence[str], counters: Sequence[str]
) -> Iterator[tuple[str, str]]:
    timing, latency = track.timing, track.latency
    yield "verdict", track.result.verdict.value
    if timing is None:
        return

    def of(pick: Callable[[Latency], float]) -> str:
        return figure(pick(latency) if latency else None, "ms")

    yield "load", figure(timing.load_ms, "ms")
    yield "first run", figure(timing.first_run_ms, "ms")
    if timing.step_ms:
        unit = "token" if track.result.stepping and track.result.stepping.prompt else "frame"
        yield f"first {unit}", figure(timing.first_step_ms, "ms")
        yield "steps a second", figure(timing.steps_per_second)
        yield from _by_context(timing.step_ms)
    yield "p50", of(lambda x: x.p50_ms) + (f" ({flag(track)})" if flag(track) and latency else "")
    interval = timing.interval_ms
    yield (
        "  95% interval",
        f"{figure(interval[0])} to {figure(interval[1])} ms" if interval else "-",
    )
    beside = first.latency.p50_ms if first.latency and track is not first else None
    for heading, other in (("the first", beside), ("the baseline", timing.baseline_p50_ms)):
        yield f"  to {heading}", f"{latency.p50_ms / other:.2f}×" if latency and other else "-"
    for name, each in timing.measures.items():
        if each.kind == "part" and not timing.step_ms and len(timing.measures) <= _MEASURES_SHOWN:
            yield f"  {name.removeprefix('p50 ')}", figure(each.value, "ms")
    yield "p90", of(lambda x: x.p90_ms)
    yield "p99", of(lambda x: x.p99_ms)
    yield "max", of(lambda x: x.max_ms)
    for name in counters:
        yield counter(name, timing.counters.get(name))
    yield "timed runs", f"{latency.runs:,}" if latency else "-"
    yield "warm-up runs", f"{timing.warmup_runs:,}" if latency else "-"
    yield "frames a run", str(track.batch) if track.batch > 1 else "-"
    for count in counts:
        heading = f"{count} worker{'s' * (count != '1')}"
        yield heading, figure(timing.throughput.get(count), "runs/s")
    yield "peak memory", figure(timing.peak_memory_mb, "MB")


def _by_context(step_ms: Sequence[tuple[int, float]]) -> Iterator[tuple[str, str]]:
    """The median time of a step, in a few stretches of the sequence."""
    for stretch in stretches(step_ms):
        positions, times = zip(*stretch, strict=True)
        last = f" to {positions[-1]:,}" * (len(positions) > 1)
        yield f"  at context {positions[0]:,}{last}", figure(statistics.median(times), "ms")
