"""A run in the terminal: progress, each unexpected result, then a table and the verdict."""

from __future__ import annotations

import contextlib
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from npuvet.judge.run import Run
from npuvet.judge.verdict import FAILURES, Result, Verdict
from npuvet.reports.text import printable

_LOG_LINES = 6
_STALE_SHOWN = 10
_COLUMNS = {
    "passed": (Verdict.PASS, Verdict.UNEXPECTED_PASS),
    "failed": FAILURES,
    "unsupported": (Verdict.UNSUPPORTED,),
    "known": (Verdict.EXPECTED_FAIL,),
    "flaked": (Verdict.FLAKE,),
    "skipped": (Verdict.SKIP,),
}
_ALWAYS_SHOWN = ("passed", "failed", "unsupported")


def plain_console(*, stderr: bool = False) -> Console:
    """A console that reads no markup into text, and never breaks an id or a command."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


class TerminalReport:
    def __init__(self, console: Console, options: Sequence[str]) -> None:
        """`options` are those that a command needs to repeat a case of this run."""
        self._console = console
        self._options = options

    @contextlib.contextmanager
    def following(self) -> Iterator[Callable[[Result, int, int | None], None]]:
        """A callback for each result. The bar is for terminals; a log gets only the failures."""
        columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
        hidden = not self._console.is_terminal
        bar = Progress(
            *columns, console=self._console, transient=True, disable=hidden, refresh_per_second=4
        )
        task = bar.add_task("", total=None)

        def follow(result: Result, done: int, total: int | None) -> None:
            bar.update(task, completed=done, total=total)
            if result.unexpected:
                self._show(result)

        with contextlib.nullcontext() if hidden else bar:
            yield follow

    def conclude(self, run: Run) -> None:
        if run.results:
            self._console.print(_table(run.results))
        if stale := run.stale_baseline:
            more = f"\n  and {len(stale) - _STALE_SHOWN:,} more" * (len(stale) > _STALE_SHOWN)
            names = "".join(f"\n  {name}" for name in stale[:_STALE_SHOWN])
            self._say(f"These entries of the baseline name no case of this suite:{names}{more}")
        if run.stopped:
            self._say(f"Stopped: {run.stopped}", "yellow")

        counts = ", ".join(f"{n:,} {verdict}" for verdict, n in run.counts.items() if n)
        terms = f"{run.target}, floats at {run.precision}"
        if run.tolerance:
            terms += f", tolerance {run.tolerance:g}"
        word, style = ("INCOMPLETE", "yellow") if run.stopped else ("PASSED", "green")
        if run.exit_status:
            word, style = "FAILED" if run.exit_status == 1 else "NOTHING TESTED", "red"
        self._say(f"{word}: {counts or 'no results'} in {run.seconds:.1f} s on {terms}", style)

    def _show(self, result: Result) -> None:
        lines = result.diagnosis.splitlines()
        lines += [f"| {line[:300]}" for line in result.log.splitlines()[-_LOG_LINES:]]
        lines.append(f"repeat: {shlex.join(['npuvet', 'ops', result.case, *self._options])}")
        body = "".join(f"\n  {line}" for line in lines)
        heading = (result.verdict.upper(), "bold red")
        self._console.print(Text.assemble(heading, printable(f" {result.case}{body}")))

    def _say(self, text: str, style: str = "") -> None:
        self._console.print(Text(printable(text), style))


def _table(results: Sequence[Result]) -> Table:
    counts = Counter((result.op, result.dtype, result.verdict) for result in results)
    seen = {verdict for _, _, verdict in counts}
    columns = [n for n, verdicts in _COLUMNS.items() if n in _ALWAYS_SHOWN or seen & {*verdicts}]
    table = Table("op", "type", box=box.SIMPLE_HEAD, pad_edge=False)
    for name in columns:
        table.add_column(name, justify="right")
    for op, dtype in sorted({key[:2] for key in counts}):
        cells = {n: sum(counts[op, dtype, verdict] for verdict in _COLUMNS[n]) for n in columns}
        texts = (Text(str(n), "bold red" if n and c == "failed" else "") for c, n in cells.items())
        table.add_row(op, dtype, *texts)
    return table
