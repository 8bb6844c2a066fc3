"""Each op as ONNX has it: a row that says how to export it and how to import it."""

from npuvet.formats.model import InexpressibleError
from npuvet.formats.onnx.ops import (
    attention,
    convolutions,
    elementwise,
    indexing,
    movement,
    norms,
    pooling,
    products,
    recurrent,
    reductions,
    resizing,
)
from npuvet.formats.onnx.ops.row import Row
from npuvet.graph import Op

_FILES = (
    convolutions,
    products,
    elementwise,
    pooling,
    reductions,
    resizing,
    norms,
    attention,
    recurrent,
    movement,
    indexing,
)
ROWS: list[Row] = [row for file in _FILES for row in file.ROWS]
BY_NAME = {row.name: row for row in reversed(ROWS)}  # an operator is imported by its first row
BY_KIND: dict[type | None, list[Row]] = {}
for _row in ROWS:
    BY_KIND.setdefault(_row.kind, []).append(_row)


def row_for(op: Op, operator: str = "") -> Row:
    """Its first, or that of this operator."""
    for row in BY_KIND.get(type(op), ()):
        if row.exports(op) and operator in ("", row.name.lower()):
            return row
    raise InexpressibleError(f"ONNX has no {operator or 'such op'}")
