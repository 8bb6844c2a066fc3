"""A run in the terminal: progress, a table, the groups of unexpected results and the verdict."""

from __future__ import annotations

import contextlib
import errno
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from npuvet.judge.check import Check
from npuvet.judge.fuzz import Fuzz
from npuvet.judge.run import Group, Run
from npuvet.judge.verdict import Result, Verdict
from npuvet.printable import printable
from npuvet.reports.check import model_lines
from npuvet.reports.graphs import coverage_lines, graph_heading
from npuvet.reports.groups import group_lines, rounding_lines
from npuvet.reports.matrix import Cell, Matrix, summary_lines
from npuvet.reports.notices import notices, untested
from npuvet.reports.progress import Heartbeat, can_redraw
from npuvet.reports.text import hanging

_GROUPS_SHOWN = 12  # in full; any more get a line each
_ROWS, _COLUMNS = 8, 6  # of the largest table of counts, past which a run is summed up
_GROUPS_NAMED = 6  # in a summary, the first of them in full
_STALE_SHOWN = 10
_FEW = 10
_FEW_GRAPHS = 4
_FIRST_LINE = 30  # seconds, in a log
_LOG_WIDTH = 400


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit with 1, which here means that the target was wrong."""
        self.quiet = True
        raise BrokenPipeError(errno.EPIPE, "Broken pipe")  # Typer knows it by its number


def plain_console(*, stderr: bool = False) -> Console:
    """A console that reads no markup into text, and never breaks an id or a command."""
    console = _Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not console.file.isatty():  # or a table would be folded to 80 columns
        console.width = _LOG_WIDTH
    return console


class TerminalReport:
    def __init__(self, console: Console, options: Sequence[str]) -> None:
        """`options` are those that a command needs to repeat a case of this run."""
        self._console = console
        self._options = options

    @contextlib.contextmanager
    def following(self) -> Iterator[Callable[[Result | None, int, int | None], None]]:
        """A callback for each result, which moves a bar in a terminal and adds to a log."""
        columns = (
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}"),
        )
        hidden = not can_redraw(self._console)
        bar = Progress(
            *columns, console=self._console, transient=True, disable=hidden, refresh_per_second=4
        )
        task, unexpected = bar.add_task("", total=None), 0
        heartbeat, started = Heartbeat(_FIRST_LINE), time.monotonic()

        def follow(result: Result | None, done: int, total: int | None) -> None:
            nonlocal unexpected
            unexpected += bool(result and result.unexpected)
            news = f"{unexpected:,} unexpected" * bool(unexpected)
            bar.update(task, completed=done, total=total, description=news)
            if hidden and heartbeat.is_due(seconds := time.monotonic() - started):
                share = f"{done:,}" + (f" of {total:,}" if total else "")
                self._say(f"{seconds:,.0f} s: {share} done, {unexpected:,} unexpected")

        with contextlib.nullcontext() if hidden else bar:
            yield follow

    def conclude(self, run: Run, out: Path | None, *, support: bool = False) -> None:
        """One screen, unless `support` asks for the support matrix and all the groups."""
        matrix = Matrix(run.results)
        if matrix.ops and support:
            self._console.print(_table(matrix, lambda cell: cell.word))
            for op, dtype, note in matrix.notes():
                self._say(f"{op}/{dtype}: {note}")
        elif 0 < len(matrix.ops) <= _ROWS and len(matrix.types) <= _COLUMNS:
            self._console.print(_table(matrix, _counts))
            word = "compiled" if matrix.only_compiles else "passed"
            self._say(f"Each cell is {word}/failed/unsupported.", "dim")
        elif matrix.ops:
            for line in summary_lines(matrix):
                self._say(line)
        is_brief = len(matrix.ops) > _ROWS and not support
        rounding = list(rounding_lines(run))
        for line in (*rounding[: 1 if is_brief else None], *_kernel_lines(run)):
            self._say(line)
        self._show_groups(run, out, is_brief)
        self.close(run)

    def _show_groups(self, run: Run, out: Path | None, is_brief: bool) -> None:
        examples = {result.case: result for result in run.unexpected}
        in_full = 1 if is_brief else _GROUPS_SHOWN
        named = _GROUPS_NAMED if is_brief else len(run.groups)
        for group in run.groups[:in_full]:
            self._show(group, examples[group.cases[0]], out)
        for group in run.groups[in_full:named]:
            count = f"{len(group.cases):,} cases, such as " * (len(group.cases) > 1)
            self._say(f"{group.verdict.upper()} {count}{group.shrunk or group.cases[0]}")
        if is_brief:
            more = f"There are {len(run.groups):,} groups. " * (len(run.groups) > named)
            page = f", as does `npuvet report {out}`" if out else ""
            self._say(f"{more}--matrix shows each op in each type, and every group{page}.", "dim")

    def conclude_fuzz(self, run: Fuzz, out: Path | None, *, in_full: bool = False) -> None:
        for line in coverage_lines(run):
            self._say(line)
        if refused := run.refused_together:
            self._say(f"Refused together, though each op is taken alone ({len(refused):,}):")
            for case in refused[: None if in_full else _FEW_GRAPHS]:
                self._say(f"  {shlex.join(['npuvet', 'ops', case, *self._options])}")
        examples = {result.case: result for result in run.unexpected}
        for group in run.groups[: None if in_full else _FEW_GRAPHS]:
            self._show(group, examples[group.cases[0]], out)
        for group in () if in_full else run.groups[_FEW_GRAPHS:_GROUPS_SHOWN]:
            self._say(f"{group.verdict.upper()} {graph_heading(group)}")
        if len(run.groups) > _FEW_GRAPHS and not in_full:
            page = f", as does `npuvet report {out}`" if out else ""
            self._say(
                f"There are {len(run.groups):,} groups. --matrix shows each in full{page}.", "dim"
            )
        self.close(run)

    def conclude_check(self, check: Check) -> None:
        """Among many models, one that passes gets a single line."""
        for model in check.models:
            lines = (
                ()
                if model.is_plain_pass and len(check.models) > _FEW
                else model_lines(model, self._options)
            )
            style = "bold red" if any(r.unexpected for r in model.results) else "bold"
            body = "".join(f"\n{hanging(line, '  ')}" for line in lines)
            path = printable(model.path, one_line=True)
            self._console.print(Text.assemble((model.verdict.upper(), style), f" {path}{body}"))
        self.close(check)

    def close(self, run: Run) -> None:
        if stale := run.stale_baseline:
            more = f"\n  and {len(stale) - _STALE_SHOWN:,} more" * (len(stale) > _STALE_SHOWN)
            names = "".join(f"\n  {name}" for name in stale[:_STALE_SHOWN])
            self._say(f"These entries of the baseline name no case of this run:{names}{more}")
        for notice in notices(run):
            self._say(notice, "yellow")
        if run.stopped:
            self._say(f"Stopped: {run.stopped}", "yellow")

        terms = f"{run.target}, floats at {run.precision}"
        if run.tolerance:
            terms += f", tolerance {run.tolerance:g}"
        word, style = (
            ("INCOMPLETE", "yellow") if run.stopped or run.cut_off else ("PASSED", "green")
        )
        if run.exit_status == 1 or (run.exit_status and not run.cut_off):
            word, style = "FAILED" if run.exit_status == 1 else untested(run).upper(), "red"
        self._say(f"{word}: {run.tally or 'no results'} in {run.seconds:.1f} s on {terms}", style)

    def _show(self, group: Group, example: Result, out: Path | None) -> None:
        heading = (group.verdict.upper(), "bold red")
        first, *rest = (
            printable(x, one_line=True) for x in group_lines(group, example, self._options, out)
        )
        self._console.print(Text.assemble(heading, f" {first}", *(f"\n  {line}" for line in rest)))

    def _say(self, text: str, style: str = "") -> None:
        self._console.print(Text(printable(text), style))


def _table(matrix: Matrix, content: Callable[[Cell], str]) -> Table:
    table = Table("op", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for dtype in matrix.types:
        table.add_column(dtype, justify="right")
    for op in matrix.ops:
        table.add_row(
            op, *(Text(content(cell), "bold red" * bool(cell.wrong)) for cell in matrix.row(op))
        )
    return table


def _counts(cell: Cell) -> str:
    return (
        f"{len(cell.right) + len(cell.compiled)}/{len(cell.wrong)}/{len(cell.refused)}"
        if cell.word
        else ""
    )


def _kernel_lines(run: Run) -> Iterator[str]:
    """For each op, the speed on the largest pass, where a device times kernels and transfers."""
    passes = (result for result in run.results if result.verdict is Verdict.PASS)
    timed = [result for result in passes if result.counters.keys() >= {"device_ms", "transfer_ms"}]
    for op in sorted({result.op for result in timed}):
        own = (result for result in timed if result.op == op)
        # By the count of operations, or where that is unknown by the time.
        largest = max(own, key=lambda r: r.counters["device_ms"] * r.counters.get("gflops", 1))
        times = largest.counters
        rate = f", {times['gflops']:.3g} GFLOP/s" if "gflops" in times else ""
        yield f"Largest pass: {largest.case}"
        apart = f"apart from its build and {times['transfer_ms']:.3g} ms of transfers"
        yield f"  kernel time {times['device_ms']:.3g} ms{rate}, {apart}"
    if unchecked := sum(result.counters.get("oclgrind") == 0 for result in run.results):
        yield f"Oclgrind did not check {unchecked:,} of the cases. Those that are right are skips."
