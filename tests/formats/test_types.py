"""The table of tensor types agrees with NumPy, and each format's with the format's own library."""

import ml_dtypes
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

from npuvet.formats.onnx import types as onnx_types
from npuvet.formats.tflite import types as tflite_types
from npuvet.tensor import INTEGERS, REALS, DType, is_float


@pytest.mark.parametrize("dtype", [x for x in DType if x is not DType.BOOL], ids=str)
def test_a_row_agrees_with_numpy(dtype):
    assert is_float(dtype.numpy) == dtype.is_float == ("float" in dtype.numpy.name)
    if dtype.is_float:
        info, own = ml_dtypes.finfo(dtype.numpy), dtype.format
        assert (own.epsilon, own.tiny, own.largest) == tuple(
            map(float, (info.eps, info.tiny, info.max))
        )
    else:
        info = ml_dtypes.iinfo(dtype.numpy)
        assert dtype.limits == (info.min, info.max)
    assert dtype.bits == info.bits


@pytest.mark.parametrize("dtype", DType, ids=str)
def test_onnx_has_each_type_both_ways(dtype):
    code = onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy)
    assert (onnx_types.BY_CODE[code], onnx_types.NAMES[code]) == (dtype, dtype.value)


def test_tflite_reads_each_type_that_it_writes():
    names = {code: name for name, code in vars(schema.TensorType).items() if name.isupper()}
    for dtype, code in tflite_types.CODES.items():
        assert tflite_types.NAMES[code] == dtype.value
        assert names[code].replace("_", "") == dtype.value.upper().replace("_", "")
    assert {*REALS, *INTEGERS, DType.BOOL, DType.INT4} <= tflite_types.CODES.keys()
