"""A device that compares subnormals as zero, as IREE's kernels do, may pick any of them."""

import numpy as np
import pytest

from npuvet.bounds import Bounds
from npuvet.ops.binary import Maximum, Minimum
from npuvet.ops.ordering import TopK
from npuvet.ops.reduction import ReduceMax, ReduceMin
from npuvet.precision import Precision
from npuvet.tensor import DType, Tensor

SMALL = 3e-39


def allows(op, operands, value):
    arrays = [np.array(each, np.float32) for each in operands]
    inputs = [Bounds.known(Tensor("x", x.shape, DType.FLOAT32, data=x)) for x in arrays]
    shapes = op.shapes([x.shape for x in arrays])
    outputs = [
        Tensor("y", *each) for each in zip(shapes, (DType.FLOAT32, DType.INT32), strict=False)
    ]
    return bool(op.bounds(inputs, outputs, Precision.FP32)[0].hold(np.float32(value)).all())


@pytest.mark.parametrize(
    ("op", "operands", "tied"),
    [
        (Minimum(), [[SMALL], [0]], SMALL),
        (Maximum(), [[-SMALL], [0]], -SMALL),
        (ReduceMax(axes=(0,)), [[-1, -SMALL, 0]], -SMALL),
        (ReduceMin(axes=(0,)), [[1, SMALL, 0]], SMALL),
        (TopK(k=1), [[-1, -SMALL, 0]], -SMALL),
    ],
)
def test_a_subnormal_operand_ties_with_zero_and_no_other_value_does(op, operands, tied):
    assert [allows(op, operands, x) for x in (0, tied, 2 * tied, -tied)] == [
        True,
        True,
        False,
        False,
    ]


def test_a_normal_number_has_no_tie():
    assert not allows(Maximum(), [[SMALL], [2e-38]], SMALL)
