"""A graph for a reader: as lines of text, and as boxes and arrows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from npuvet.judge.fuzz import Fuzz
from npuvet.judge.run import Group
from npuvet.suites import words
from npuvet.suites.graphs.assembly import Assembly, Piece
from npuvet.suites.graphs.case import GraphCase
from npuvet.suites.graphs.spec import GRAPH, label_of
from npuvet.tensor import Tensor

_BOX, _GAP = (184, 42), (18, 26)  # widths and heights, in pixels
_STEP = _BOX[0] + _GAP[0], _BOX[1] + _GAP[1]


@dataclass(frozen=True)
class Box:
    x: int
    y: int
    title: str
    form: str
    text: str
    kind: str  # source, op or output


@dataclass(frozen=True)
class Drawing:
    width: int
    height: int
    boxes: Sequence[Box]
    arrows: Sequence[str]
    """Each as a path of SVG."""
    lines: Sequence[str]
    box = _BOX


def graph_heading(group: Group) -> str:
    count = len(group.cases)
    return f"{count:,} graph{'s' * (count > 1)}: {group.condition.removeprefix(f'{GRAPH}, ')}"


def graph_lines(case_id: str) -> list[str]:
    """No lines for any other kind of case, or for an id that this release cannot read."""
    if (case := _parsed(case_id)) is None:
        return []
    lines = [_line(piece, case.assembly) for piece in case.assembly.pieces.values()]
    runs = [
        f"{name} is {', '.join(map(str, sizes))} in turn"
        for name, sizes in case.assembly.free.items()
    ]
    return [*lines, "; ".join([f"outputs: {', '.join(case.graph.outputs)}", *runs])]


def drawing(case_id: str) -> Drawing | None:
    """Each node lies a row below the last that it reads."""
    if (case := _parsed(case_id)) is None:
        return None
    nodes, rows = case.graph.nodes, dict[str, int]()
    for node in nodes:
        rows[node.label] = 1 + max((rows[label_of(x)] for x in node.read), default=-1)
    for node in (x for x in nodes if not x.is_op):  # just above its first reader
        readers = (rows[x.label] for x in nodes if node.label in x.read)
        rows[node.label] = min(readers, default=1) - 1
    filled, boxes = Counter[int](), dict[str, Box]()
    outputs = set(map(label_of, case.graph.outputs))
    for label, piece in case.assembly.pieces.items():
        x = filled[rows[label]] * _STEP[0] + _GAP[0] // 2
        y = rows[label] * _STEP[1] + _GAP[1] // 2
        filled[rows[label]] += 1
        kind = "output" if label in outputs else "op" if piece.node.is_op else "source"
        form, text = _form(piece.results[0], case.assembly), _line(piece, case.assembly)
        boxes[label] = Box(x, y, f"{label} = {piece.node.op}", form, text, kind)
    arrows = [
        _arrow(boxes[label_of(x)], boxes[node.label])
        for node in nodes
        for x in dict.fromkeys(node.read)
    ]
    width, height = max(filled.values()) * _STEP[0], (max(filled) + 1) * _STEP[1]
    return Drawing(width + 2 * _GAP[0], height, list(boxes.values()), arrows, graph_lines(case_id))


def coverage_lines(run: Fuzz) -> Iterator[str]:
    met = run.coverage
    if met.ops:
        yield (
            f"The graphs had {met.ops:,} ops, which met in {met.pairs:,} pairs of at most "
            f"{met.ops**2:,}, and in {met.triples:,} triples. "
            f"{met.with_free_axes:,} graphs had free axes."
        )


def _arrow(start: Box, end: Box) -> str:
    """One that skips a row goes round the right of the boxes between."""
    (width, height), is_next = _BOX, end.y - start.y <= _STEP[1]
    if is_next:
        return f"M{start.x + width // 2} {start.y + height}L{end.x + width // 2} {end.y}"
    side = max(start.x, end.x) + width + 2 * _GAP[0]
    top, bottom = start.y + height // 2, end.y + height // 2
    return f"M{start.x + width} {top}C{side} {top} {side} {bottom} {end.x + width} {bottom}"


def _parsed(case_id: str) -> GraphCase | None:
    try:
        case = GraphCase.parse(case_id) if case_id.startswith(f"{GRAPH}/") else None
    except ValueError:
        return None
    return None if case is None or case.impossible else case


def _line(piece: Piece, assembly: Assembly) -> str:
    node, forms = piece.node, ", ".join(_form(x, assembly) for x in piece.results)
    told = [
        f"{key}={words.spelled(x)}" for key, x in node.told.items() if node.is_op or key == "value"
    ]
    arguments = f"({', '.join([*node.operands, *told])})" * (node.is_op or bool(told))
    return f"{', '.join(x.name for x in piece.results)} = {node.op}{arguments}: {forms}"


def _form(x: Tensor, assembly: Assembly) -> str:
    free = assembly.free_axes(x)
    sizes = (
        str(size) if axis not in free else free[axis] or "?" for axis, size in enumerate(x.shape)
    )
    return f"{x.dtype.value}[{','.join(sizes)}]"
