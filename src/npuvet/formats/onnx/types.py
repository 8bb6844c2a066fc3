"""ONNX's tensor types."""

from typing import NamedTuple

from npuvet.formats.onnx.library import messages
from npuvet.tensor import DType


class TypeRow(NamedTuple):
    code: int
    field: str = "int32_data"  # where its values are, if not in `raw_data`
    opset: int = 1  # the first that can quantize to it


_TYPE = messages.TensorProto
TYPES = {
    DType.UINT8: TypeRow(_TYPE.UINT8),
    DType.INT8: TypeRow(_TYPE.INT8),
    DType.INT16: TypeRow(_TYPE.INT16, opset=21),
    DType.INT32: TypeRow(_TYPE.INT32),
    DType.INT64: TypeRow(_TYPE.INT64, "int64_data"),
    DType.FLOAT32: TypeRow(_TYPE.FLOAT, "float_data"),
    DType.BOOL: TypeRow(_TYPE.BOOL),
    DType.UINT16: TypeRow(_TYPE.UINT16, opset=21),
    DType.UINT32: TypeRow(_TYPE.UINT32, "uint64_data"),
    DType.UINT64: TypeRow(_TYPE.UINT64, "uint64_data"),
    DType.FLOAT16: TypeRow(_TYPE.FLOAT16),
    DType.FLOAT64: TypeRow(_TYPE.DOUBLE, "double_data"),
    DType.BFLOAT16: TypeRow(_TYPE.BFLOAT16),
    DType.FLOAT8_E4M3FN: TypeRow(_TYPE.FLOAT8E4M3FN, opset=19),
    DType.FLOAT8_E5M2: TypeRow(_TYPE.FLOAT8E5M2, opset=19),
    DType.INT4: TypeRow(_TYPE.INT4, opset=21),
    DType.UINT4: TypeRow(_TYPE.UINT4, opset=21),
}
BY_CODE = {row.code: dtype for dtype, row in TYPES.items()}
# A type with no row is read under the schema's name.
NAMES = {code: name.lower() if code else "" for name, code in _TYPE.DataType.items()}
NAMES.update((code, dtype.value) for code, dtype in BY_CODE.items())
CODES = {name: code for code, name in NAMES.items()}
# As a schema names each.
TENSORS = {
    dtype: f"tensor({_TYPE.DataType.Name(row.code).lower()})" for dtype, row in TYPES.items()
}
