"""Each op as TFLite has it: a row that says how to export it and how to import it."""

from npuvet.formats.model import InexpressibleError
from npuvet.formats.tflite.ops import (
    dot_products,
    elementwise,
    indexing,
    movement,
    pooling,
    recurrent,
    reductions,
)
from npuvet.formats.tflite.ops.row import Operator, Row
from npuvet.graph import Node

_FILES = (dot_products, elementwise, pooling, reductions, recurrent, movement, indexing)
ROWS: list[Row] = [row for file in _FILES for row in file.ROWS]
BY_NAME = {row.name: row for row in reversed(ROWS)}  # an operator is imported by its first row
BY_KIND: dict[type | None, list[Row]] = {}
for _row in ROWS:
    BY_KIND.setdefault(_row.kind, []).append(_row)


def export(node: Node, operator: str = "") -> Operator:
    """By the op's first row, or by that of this operator."""
    for row in BY_KIND.get(type(node.op), ()):
        if row.exports(node) and operator in ("", row.name.lower()):
            return row.operator(node)
    raise InexpressibleError(f"TFLite has no {operator or 'such op'}")
