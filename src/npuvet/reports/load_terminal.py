"""A soak or a bench in the terminal: live progress, and then each model or target."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from npuvet.judge.load import Bench, Load, Track
from npuvet.printable import printable
from npuvet.reports import profile
from npuvet.reports.check import details
from npuvet.reports.load import bench_rows, progress_line, soak_facts
from npuvet.reports.progress import Heartbeat, can_redraw
from npuvet.reports.steps import extent, feeding_facts
from npuvet.reports.terminal import TerminalReport
from npuvet.reports.text import columns, hanging

_OPS_SHOWN = 10
_FIRST_LINE = 10  # seconds, in a log


class LoadReport:
    def __init__(self, console: Console, out: Path | None, *, offers_out: bool = True) -> None:
        self._console, self._out, self._offers_out = console, out, offers_out

    @contextlib.contextmanager
    def following(self) -> Iterator[Callable[[Load], None]]:
        """In a terminal one line changes. A log gets ever fewer, and one at the first mismatch."""
        console, heartbeat, is_clean = self._console, Heartbeat(_FIRST_LINE), True
        is_live = can_redraw(console)
        live = Live(
            "Preparing the inputs and the reference",
            console=console,
            transient=True,
            auto_refresh=False,
        )

        def follow(run: Load) -> None:
            nonlocal is_clean
            line = Text(printable(progress_line(run)))
            was_clean, is_clean = is_clean, not any(track.mismatches for track in run.tracks)
            is_news = was_clean and not is_clean and not isinstance(run, Bench)
            if is_live:
                live.update(line, refresh=True)
            elif heartbeat.is_due(run.seconds) or is_news:
                console.print(line)

        with live if is_live else contextlib.nullcontext():
            yield follow

    def conclude(self, run: Load) -> None:
        if isinstance(run, Bench):
            self._console.print(Text(printable(run.tracks[0].model, one_line=True), "bold"))
            if stepping := run.tracks[0].result.stepping:
                for heading, said in (("steps", extent(stepping)), *feeding_facts(stepping)):
                    self._console.print(Text(printable(f"{heading}: {said}", one_line=True)))
            self._console.print(_table(run))
            for line in (line for track in run.tracks for line in self._profile(track)):
                self._console.print(Text(hanging(line)))
        self.verdicts(run)

    def verdicts(self, run: Load) -> None:
        for track in run.tracks:
            lines = list(self._lines(track))
            if not isinstance(run, Bench):
                self._show(track, track.model + track.where, lines)
            elif lines:
                self._show(track, track.target + track.where, lines)
        TerminalReport(self._console, ()).close(run)

    def _profile(self, track: Track) -> Iterator[str]:
        if not (found := track.timing and track.timing.profile):
            return
        yield ""
        yield f"Time by op on {track.target}{track.where}"
        yield from profile.profile_facts(found)
        if ops := profile.op_rows(found):
            yield from columns([profile.OP_HEADINGS, *ops[:_OPS_SHOWN]], slice(2, 5))
            more = f"There are {len(ops):,} in all. " * (len(ops) > _OPS_SHOWN)
            if self._out:
                yield f"{more}Perfetto opens {self._out / profile.TRACE}."
            else:
                yield f"{more}With --out DIR, they are saved as a trace for Perfetto."

    def _lines(self, track: Track) -> Iterator[str]:
        yield from details(track.result)
        if not track.timing:
            yield from (f"  {heading:<12}{text}" for heading, text in soak_facts(track))
        elif track.is_simulated and track.latency:
            yield "  These are a simulator's times, which say nothing of a board's."
        said = track.result.diagnosis
        yield from (f"  warning: {x.message}" for x in track.trends if x.message not in said)
        yield from (f"  note: {warning}" for warning in track.result.warnings)
        if saved := [bad_run.saved for bad_run in track.slips if bad_run.saved and self._out]:
            yield f"  {len(saved)} saved in {(self._out or Path()) / 'mismatches'}"
        elif track.slips and self._offers_out and not self._out:
            yield "  With --out DIR, the first mismatches are saved."

    def _show(self, track: Track, name: str, lines: list[str]) -> None:
        style = "bold red" if track.result.unexpected else "bold"
        body = "\n".join([printable(f" {name}", one_line=True), *map(hanging, lines)])
        self._console.print(Text.assemble((track.result.verdict.upper(), style), body))


def _table(bench: Bench) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    table.add_column(no_wrap=True)
    for track in bench.tracks:
        table.add_column(
            Text(printable(track.target + track.where, one_line=True)), overflow="fold"
        )
    for heading, *cells in bench_rows(bench.tracks):
        styles = ("red" * track.result.unexpected for track in bench.tracks)
        table.add_row(heading, *map(Text, cells, styles))
    return table
