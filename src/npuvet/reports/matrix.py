"""The support matrix: which op, type and attribute a target takes, refuses or gets wrong."""

from __future__ import annotations

import enum
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from npuvet.errors import NpuvetError
from npuvet.judge.run import Run
from npuvet.judge.verdict import Result, Verdict
from npuvet.outcome import Reason
from npuvet.printable import printable
from npuvet.suites.catalog import find_case
from npuvet.tensor import DType

_FEWEST_CASES = 3  # with an attribute's value, before it is said to be the reason
_MOST_REASONS = 8
_FEW_REASONS = 3  # of a compiler's own, for one op and type
_LINE = 99  # characters

Traits = Callable[[str], Sequence[str]]


def spelled_traits(case: str) -> Sequence[str]:
    """The attributes that an id spells out: all but the defaults, and at almost no cost."""
    return [word for word in case.split("/")[2:] if not word.startswith("seed=")]


def all_traits(case: str) -> Sequence[str]:
    try:
        return find_case(case).traits
    except NpuvetError:  # a saved run may hold the ids of another release
        return spelled_traits(case)


class Support(enum.Enum):
    RIGHT = "right"
    WRONG = "wrong"
    REFUSED = "refused"
    COMPILED = "compiled"

    @classmethod
    def of(cls, result: Result) -> Support | None:
        """None for a case that never reached the device."""
        if result.verdict in (Verdict.PASS, Verdict.UNEXPECTED_PASS):
            return cls.RIGHT
        if result.verdict is Verdict.UNSUPPORTED:
            return cls.REFUSED
        if result.reason is Reason.COMPILED_ONLY:
            return cls.COMPILED
        return None if result.verdict is Verdict.SKIP else cls.WRONG


@dataclass(frozen=True)
class Cell:
    """The ids of one op's cases in one type."""

    right: Sequence[str] = ()
    wrong: Sequence[str] = ()
    refused: Sequence[str] = ()
    compiled: Sequence[str] = ()
    """For the device, by a target that cannot run them."""

    @property
    def word(self) -> str:
        if self.wrong:
            return "WRONG"
        if self.refused:
            return "partly" if self.right or self.compiled else "no"
        return "yes" if self.right else "compiles" * bool(self.compiled)

    def notes(self, traits: Traits = all_traits) -> Iterator[str]:
        """What sets the refused cases apart from those that ran, and the wrong from the right."""
        ran = [*self.right, *self.wrong, *self.compiled]
        if self.refused and ran:
            yield f"refuses {_separating(self.refused, ran, traits)}"
        if self.wrong:
            yield f"wrong on {_separating(self.wrong, [*self.right, *self.compiled], traits)}"


class Matrix:
    def __init__(self, results: Sequence[Result]) -> None:
        ids: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for result in results:
            if support := Support.of(result):
                ids[result.op, result.dtype][support.value].append(result.case)
        self._cells = {key: Cell(**lists) for key, lists in ids.items()}
        self.only_compiles = any(cell.compiled for cell in self._cells.values())
        self._reasons: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        for result in results if self.only_compiles else ():
            if result.verdict is Verdict.UNSUPPORTED:
                self._reasons[result.op, result.dtype][_reason(result)] += 1
        self.ops = sorted({op for op, _ in ids})
        present, known = {dtype for _, dtype in ids}, [dtype.value for dtype in DType]
        self.types = [dtype for dtype in known if dtype in present] + sorted(present - set(known))

    def row(self, op: str) -> list[Cell]:
        return [self._cells.get((op, dtype), Cell()) for dtype in self.types]

    def notes(self, traits: Traits = all_traits) -> Iterator[tuple[str, str, str]]:
        for op in self.ops:
            for dtype, cell in zip(self.types, self.row(op), strict=True):
                yield from ((op, dtype, note) for note in cell.notes(traits))
                for reason, count in self._reasons[op, dtype].most_common(_FEW_REASONS):
                    yield op, dtype, f"{count} for this reason: {reason}"


def _reason(result: Result) -> str:
    """The compiler's own, without the names and sizes of this one case."""
    said = result.diagnosis.partition("\n")[0]
    said = re.sub(r" \(\S+\)", "", said.partition(": ")[2] or said)
    first, stop, rule = said.partition(". ")
    return (re.sub(r"\b[0-9]+\b", "N", first) + stop + rule)[:200]


def summary_lines(matrix: Matrix) -> Iterator[str]:
    """The ops that were wrong, refused and right, and the types that ran, in a line each."""
    wrong, partly, refused, right = (list[str]() for _ in range(4))
    for op in sorted(matrix.ops, key=lambda op: -sum(len(x.wrong) for x in matrix.row(op))):
        words = {cell.word for cell in matrix.row(op)} - {""}
        alike = (
            {"yes": right, "compiles": right, "no": refused}.get(min(words))
            if len(words) == 1
            else None
        )
        (wrong if "WRONG" in words else partly if alike is None else alike).append(op)
    columns = zip(matrix.types, zip(*map(matrix.row, matrix.ops), strict=True), strict=True)
    ran = [dtype for dtype, cells in columns if any(x.right or x.wrong for x in cells)]
    ran *= not matrix.only_compiles
    word = "Compiled" if matrix.only_compiles else "Right"
    for heading, names, noun in (
        (f"{word}, and took every case", right, "op"),
        (f"{word}, and refused some cases", partly, "op"),
        ("Refused", refused, "op"),
        ("Wrong", wrong, "op"),
        ("Ran in", ran, "type"),
    ):
        if names:
            start = f"{heading}: {len(names)} {noun}{'s' * (len(names) > 1)} ("
            room = _LINE - len(start)
            yield f"{start}{textwrap.shorten(', '.join(names), room, placeholder=' ...')})"


def markdown(run: Run) -> str:
    matrix = Matrix(run.results)
    versions = ", ".join(f"{name} {version}" for name, version in run.versions.items())
    about = printable(
        f"target: {run.target}\nfloats at {run.precision}, tolerance {run.tolerance:g}\n{versions}"
    )
    lines = [
        "# Support matrix",
        "",
        *(f"    {line}" for line in about.splitlines()),  # as code, so that it stays text
        "",
        *(["The run stopped early.", ""] if run.stopped else []),
        "`yes`: every case ran and was right. `partly`: some were refused. `no`: all were refused. "
        "`WRONG`: a case failed, crashed, hung or flaked. Skipped cases do not count, and an empty "
        "cell was not tested."
        + " `compiles`: every case compiled for the device. None was run, so none is known to be "
        "right." * matrix.only_compiles,
        "",
        f"| op | {' | '.join(matrix.types)} |",
        "|---" * (len(matrix.types) + 1) + "|",
        *(f"| {op} | {' | '.join(cell.word for cell in matrix.row(op))} |" for op in matrix.ops),
        "",
        *(f"- `{op}/{dtype}`: {_as_text(note)}" for op, dtype, note in matrix.notes()),
    ]
    return "\n".join(lines).rstrip() + "\n"


def _as_text(note: str) -> str:
    """A compiler's words must not become markup."""
    return re.sub(r"([\\`*<&\[])", r"\\\1", printable(note, one_line=True))


def _separating(chosen: Sequence[str], others: Sequence[str], traits: Traits) -> str:
    """A count, and the few attribute values that are in `chosen` and in none of `others`."""
    if not others:
        return f"all {len(chosen)}"
    elsewhere = {trait for case in others for trait in traits(case)}
    having = defaultdict(set)
    for case in chosen:
        for trait in set(traits(case)) - elsewhere:
            having[trait].add(case)
    left, reasons = set(chosen), list[str]()
    while len(reasons) < _MOST_REASONS:
        best = max(sorted(having), key=lambda trait: len(having[trait] & left), default=None)
        if best is None or len(having[best] & left) < _FEWEST_CASES:
            break
        reasons.append(best)
        left -= having[best]
    count = f"{len(chosen)} of {len(chosen) + len(others)}"
    if not reasons:
        return count
    return f"{count}: all with {' or '.join(reasons)}" + (f", and {len(left)} more" if left else "")
