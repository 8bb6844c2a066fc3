"""The groups of a run of generated cases, and its rounding, as lines of text."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from npuvet.judge.rounding import SCHEMES
from npuvet.judge.run import Group, Run
from npuvet.judge.verdict import FAILURES, Result, Verdict
from npuvet.reports.graphs import graph_heading, graph_lines
from npuvet.reports.notices import on_board, only_there

_LOG_LINES, _FEW_LOG_LINES = 6, 3  # wrong values speak for themselves
_NAMED = 5  # cases of a group that is no failure, such as of new passes
_TELLING = 3  # schemes; if more are left, the cases were too few to tell
_FIXED = "the baseline expects a failure, and they pass"


def group_lines(
    group: Group, example: Result, options: Sequence[str], out: Path | None
) -> Iterator[str]:
    """The first is its heading. `options` are those that a command needs to repeat a case."""
    if group.verdict in FAILURES and (graph := graph_lines(group.shrunk or example.case)):
        yield from _graph_group_lines(group, example, graph, [*options, *on_board(example)], out)
        return
    count, is_fixed = len(group.cases), group.verdict is Verdict.UNEXPECTED_PASS
    if count > 1:
        yield f"{count:,} cases: {_FIXED if is_fixed else group.title}"
        yield group.condition
    yield f"for example {example.case}" if count > 1 else example.case
    indent = "  " * (count > 1)
    lines = [*example.diagnosis.splitlines(), *filter(None, [only_there(example)])]
    options = [*options, *on_board(example)]
    yield from (indent + line for line in lines if count == 1 or not line.startswith("cause, "))
    yield from (indent + line for line in _log_lines(example))
    if group.verdict not in FAILURES:
        yield from (f"and {case}" for case in group.cases[1:_NAMED])
    yield f"repeat: {shlex.join(['npuvet', 'ops', example.case, *options])}"
    if is_fixed:
        where = out / "failures.csv" if out else "the failures.csv that --out writes"
        yield f"to accept: take {where} as the baseline, once nothing else is unexpected"
    if group.shrunk and group.shrunk != example.case:
        yield f"smallest: {shlex.join(['npuvet', 'ops', group.shrunk, *options])}"
    yield from _folder_lines(group, example, out)


def _graph_group_lines(
    group: Group, example: Result, graph: Sequence[str], options: Sequence[str], out: Path | None
) -> Iterator[str]:
    """A graph as it was drawn is too long to read, so all is told of the smallest."""
    yield graph_heading(group)
    yield from (f"  {line}" for line in graph)
    yield from (group.diagnosis or example.diagnosis).splitlines()
    yield from filter(None, [only_there(example), *_log_lines(example)])
    yield f"repeat: {shlex.join(['npuvet', 'ops', group.shrunk or example.case, *options])}"
    yield from _folder_lines(group, example, out)


def _folder_lines(group: Group, example: Result, out: Path | None) -> Iterator[str]:
    if group.reproducer and out:
        yield f"reproducer: {out / group.reproducer}"
    if example.compiler_files and out:
        yield f"the compiler's log and files: {out / example.compiler_files}"


def _log_lines(example: Result) -> list[str]:
    said = [line for line in example.log.splitlines() if line.strip()]
    return [f"| {x[:300]}" for x in said[-(_FEW_LOG_LINES if example.mismatch else _LOG_LINES) :]]


def ops_by_rounding(run: Run) -> dict[tuple[str, ...], list[str]]:
    ops: dict[tuple[str, ...], list[str]] = {}
    for op, schemes in sorted(run.rounding.items()):
        ops.setdefault(tuple(schemes), []).append(op)
    return ops


def rounding_lines(run: Run) -> Iterator[str]:
    for schemes, names in (ops := ops_by_rounding(run)).items():
        is_all = len(ops) == 1 and len(names) > 4
        which = "convolutions and dense layers" if is_all else ", ".join(names)
        if 0 < len(schemes) <= _TELLING:
            words = "; or ".join(SCHEMES[name][0] for name in schemes)
            yield f"Rounding, bit for bit: {words}. For {which}."
        elif not schemes:
            yield f"Rounding: sound, and no scheme that npuvet knows. For {which}."
