"""Each op as ONNX has it: a row that says how to export it and how to import it."""

from npuvet.formats.model import InexpressibleError
from npuvet.formats.onnx.ops import dot_products, elementwise, movement, pooling
from npuvet.formats.onnx.ops.row import Row
from npuvet.graph import Op

ROWS = [*dot_products.ROWS, *elementwise.ROWS, *pooling.ROWS, *movement.ROWS]
BY_NAME = {row.name: row for row in ROWS}
BY_KIND = {row.kind: row for row in reversed(ROWS)}  # an op is exported as its first row


def row_for(op: Op) -> Row:
    if type(op) not in BY_KIND:
        raise InexpressibleError(f"ONNX has no {type(op).__name__}")
    return BY_KIND[type(op)]
