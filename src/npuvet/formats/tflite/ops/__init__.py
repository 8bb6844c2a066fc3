"""Each op as TFLite has it: a row that says how to export it and how to import it."""

from npuvet.formats.model import InexpressibleError
from npuvet.formats.tflite.ops import dot_products, elementwise, movement, pooling
from npuvet.formats.tflite.ops.row import Operator, Row
from npuvet.graph import Node

ROWS = [*dot_products.ROWS, *elementwise.ROWS, *pooling.ROWS, *movement.ROWS]
BY_NAME = {row.name: row for row in ROWS}
BY_KIND: dict[type | None, list[Row]] = {}
for _row in ROWS:
    BY_KIND.setdefault(_row.kind, []).append(_row)


def export(node: Node) -> Operator:
    for row in BY_KIND.get(type(node.op), ()):
        if row.exports(node.op):
            return row.operator(node)
    raise InexpressibleError(f"TFLite has no {type(node.op).__name__}")
