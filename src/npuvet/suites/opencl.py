"""The `opencl` suite: the cases for npuvet's own OpenCL kernels."""

import itertools
from collections.abc import Iterator

from npuvet.ops.batch_matmul import BatchMatMulLayer
from npuvet.ops.fully_connected import FullyConnectedLayer
from npuvet.ops.layer import Layer
from npuvet.ops.space import Data, crossed, edges
from npuvet.suites import design
from npuvet.suites.case import LayerCase
from npuvet.suites.recipe import Recipe, runs_for
from npuvet.tensor import DType

# M, K and N, as in Paddle-Lite's test of its `fc` kernel.
_PADDLE_LITE = list(itertools.product((1, 72, 143), (1, 32, 63, 94), (1, 122)))


def cases(seed: int) -> list[LayerCase]:
    """Those of `quick` for both ops, and more shapes on whole and on real numbers."""
    found = [
        case
        for kind in (FullyConnectedLayer, BatchMatMulLayer)
        for case in design.of_op(kind, DType.FLOAT32, seed)
    ]
    for layer, data in itertools.product(_layers(), (Data.SMALL, Data.UNIFORM)):
        recipe = Recipe(dtype=DType.FLOAT32, data=data, runs=runs_for(layer), seed=seed)
        found.append(LayerCase(layer, recipe))
    return design.mixed(seed, found)


def _layers() -> Iterator[Layer]:
    """Paddle-Lite's, and every tail for the two kernels to which `quick` gives few cases."""
    yield from (FullyConnectedLayer(input=(m, k), units=n) for m, k, n in _PADDLE_LITE)
    tails = edges(64)
    for (m, k), n in zip(crossed(tails), reversed(tails), strict=True):
        yield FullyConnectedLayer(input=(1, k), units=n)
        yield BatchMatMulLayer(a=(2, m, k), b=(2, k, n))
