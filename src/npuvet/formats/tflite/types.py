"""TFLite's tensor types."""

from typing import NamedTuple

from ai_edge_litert import schema_py_generated as schema

from npuvet.tensor import DType


class TypeRow(NamedTuple):
    code: int
    column: int = -1  # its place among an operator's versions, if cases come in it


_TYPE = schema.TensorType
TYPES = {
    DType.UINT8: TypeRow(_TYPE.UINT8, 0),
    DType.INT8: TypeRow(_TYPE.INT8, 1),
    DType.INT16: TypeRow(_TYPE.INT16, 2),
    DType.FLOAT32: TypeRow(_TYPE.FLOAT32, 3),
    DType.INT32: TypeRow(_TYPE.INT32, 3),
    DType.INT64: TypeRow(_TYPE.INT64),
}
# A type with no row is read under the schema's name, which for a plain type is NumPy's.
NAMES = {code: name.lower() for name, code in vars(_TYPE).items() if name.isupper()}
NAMES.update((row.code, dtype.value) for dtype, row in TYPES.items())
