"""Reads and writes deqp-runner's files: baselines, skips, flakes and results."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from npuvet.errors import NpuvetError
from npuvet.judge.expectations import Baseline, id_pattern
from npuvet.judge.run import Run
from npuvet.judge.verdict import FAILURES, Result, Verdict
from npuvet.reports.text import read_lines

_STATUS = {
    Verdict.PASS: "Pass",
    Verdict.FAIL: "Fail",
    Verdict.CRASH: "Crash",
    Verdict.TIMEOUT: "Timeout",
    Verdict.UNSUPPORTED: "Skip",
    Verdict.SKIP: "Skip",
    Verdict.FLAKE: "Flake",
    Verdict.EXPECTED_FAIL: "ExpectedFail",
    Verdict.UNEXPECTED_PASS: "UnexpectedImprovement(Pass)",
}
# What each status in a baseline lets us expect. An empty set says nothing of the case.
_EXPECTS: dict[str, Sequence[Verdict]] = {
    "pass": [Verdict.PASS],
    "warn": [Verdict.PASS],
    "unexpectedpass": [Verdict.PASS],
    "unexpectedimprovement(pass)": [Verdict.PASS],
    "fail": [Verdict.FAIL],
    "unexpectedimprovement(fail)": [Verdict.FAIL],
    "crash": [Verdict.CRASH],
    "timeout": [Verdict.TIMEOUT],
    "expectedfail": FAILURES,
    "skip": [],
    "flake": [],
    "knownflake": [],
    "missing": [],
}
# deqp-runner's baselines list only failures. Passes go in comments, which it ignores.
_HEADER = "# npuvet baseline, format 1. A 'delegated' line is a case that passed on the device."
_DELEGATED = re.compile(r'"?#\s*delegated:\s*([^\s,;"]+)"?(\s*[,;].*)?', re.IGNORECASE)
_COMMENT = re.compile(r'(^"?|\s)#.*')
_ONE_CELL = re.compile(r'"([^"]*(""[^"]*)*)"')
# A spreadsheet takes a cell that starts with one of these for a formula. No id has them escaped.
_ESCAPES = {mark: f"%{ord(mark):02X}" for mark in "=+-@"}
_MARKS = {escape: mark for mark, escape in _ESCAPES.items()}


def read_baseline(path: Path) -> dict[str, frozenset[Verdict]]:
    """From a file, or from the --out folder of an earlier run."""
    path = path / "failures.csv" if os.path.isdir(path) else path
    passes, entries = [], dict[str, frozenset[Verdict]]()
    for number, line in _rows(path):
        if delegated := _DELEGATED.fullmatch(line):
            passes.append(delegated[1])
        elif entry := _COMMENT.sub("", line):
            name, status, *_ = (cell.strip().strip('"') for cell in f"{entry},".split(","))
            name = _MARKS.get(name[:3], name[:3]) + name[3:]
            if not name and not status:  # a spreadsheet's empty row
                continue
            if not name or status.lower() not in _EXPECTS:
                raise NpuvetError(
                    f"{path}, line {number}: {entry[:200]!r} is not NAME,STATUS "
                    "with a status such as Fail, Crash or Timeout."
                )
            expects = frozenset(_EXPECTS[status.lower()])
            if entries.setdefault(name, expects) != expects:
                raise NpuvetError(
                    f"{path}, line {number}: {name} already has another status. Keep one of them."
                )
    known = dict.fromkeys(passes, frozenset([Verdict.PASS])) | entries
    return {name: expects for name, expects in known.items() if expects}


def read_patterns(path: Path) -> list[re.Pattern[str]]:
    patterns = []
    for number, line in _rows(path):
        if pattern := _unpadded(_COMMENT.sub("", line)):
            try:
                patterns.append(id_pattern(pattern))
            except ValueError as error:
                raise NpuvetError(f"{path}, line {number}: {error}.") from None
    return patterns


def _rows(path: Path) -> Iterator[tuple[int, str]]:
    return ((number, _unpadded(line)) for number, line in read_lines(path))


def _unpadded(line: str) -> str:
    """Without the empty cells and the quotes that a spreadsheet adds. No id has a separator."""
    line = line.replace(',""', ",").replace(';""', ";").strip().rstrip(",; \t")
    cell = _ONE_CELL.fullmatch(line)
    return cell[1].replace('""', '"').strip() if cell else line


def _cell(name: str) -> str:
    return _ESCAPES.get(name[:1], name[:1]) + name[1:]


def results_csv(results: Sequence[Result]) -> str:
    ordered = sorted(results, key=lambda result: result.case)
    return "".join(f"{_cell(r.case)},{_status(r)},{r.seconds:.3f}\n" for r in ordered)


def failures_csv(run: Run, baseline: Baseline) -> str:
    """A baseline under which these same results would all be expected.

    Where the run learnt nothing of a case, it keeps what `baseline` said.
    """
    known = dict(baseline)
    for result in run.results:
        verdict = result.observed or result.verdict
        if verdict is Verdict.UNSUPPORTED:
            known.pop(result.case, None)
        elif verdict not in (Verdict.SKIP, Verdict.FLAKE):
            known[result.case] = frozenset([verdict if verdict in FAILURES else Verdict.PASS])
        if result.smallest and verdict in FAILURES:  # by which `fuzz` knows it in any graph
            known[result.smallest] = frozenset([verdict])
    failures, passes = [], []
    for name, (verdict, *more) in sorted(known.items()):
        if verdict is Verdict.PASS:
            passes.append(f"# delegated: {name}\n")
        else:
            status = _STATUS[Verdict.EXPECTED_FAIL if more else verdict]
            failures.append(f"{_cell(name)},{status}\n")
    warning = "# The run stopped early, so this may lack cases.\n" if run.stopped else ""
    return "".join([*failures, f"{_HEADER}\n", warning, *passes])


def _status(result: Result) -> str:
    if result.verdict is Verdict.FLAKE and not result.unexpected:
        return "KnownFlake"
    if result.verdict is Verdict.UNSUPPORTED and result.unexpected:
        return "Missing"
    return _STATUS[result.verdict]
