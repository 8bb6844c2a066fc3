"""The table of tensor types agrees with NumPy, and each format's with the format's own library."""

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

from npuvet.formats.onnx import types as onnx_types
from npuvet.formats.tflite import types as tflite_types
from npuvet.tensor import COMPUTED, DType, is_float


@pytest.mark.parametrize("dtype", [x for x in DType if x is not DType.BOOL], ids=str)
def test_a_row_agrees_with_numpy(dtype):
    assert is_float(dtype.numpy) == dtype.is_float == (dtype.numpy.kind == "f")
    if dtype.is_float:
        info = np.finfo(dtype.numpy)
        assert (dtype.format.epsilon, dtype.format.tiny) == (info.eps, info.tiny)
    else:
        info = np.iinfo(dtype.numpy)
        assert dtype.limits == (info.min, info.max)
    assert dtype.bits == info.bits


@pytest.mark.parametrize("dtype", DType, ids=str)
def test_onnx_has_each_type_both_ways(dtype):
    row = onnx_types.TYPES[dtype]
    assert row.code == onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy)
    assert row.field == onnx.helper.tensor_dtype_to_field(row.code)
    assert onnx_types.NAMES[row.code] == dtype.value


def test_tflite_reads_each_type_and_writes_all_that_a_case_can_hold():
    for dtype in DType:
        assert tflite_types.NAMES[getattr(schema.TensorType, dtype.name)] == dtype.value
    held = {each for dtype in COMPUTED for each in (dtype, dtype.weights, dtype.bias)}
    assert held <= tflite_types.TYPES.keys()
