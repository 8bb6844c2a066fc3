"""The `opencl` suite: the cases for npuvet's own OpenCL kernels."""

import itertools
from collections.abc import Iterator

from npuvet.ops.batch_matmul import BatchMatMulSpec
from npuvet.ops.fully_connected import FullyConnectedSpec
from npuvet.ops.space import Data, crossed, edges
from npuvet.ops.spec import OpSpec
from npuvet.suites import design
from npuvet.suites.case import OpCase
from npuvet.suites.recipe import Recipe, runs_for
from npuvet.tensor import DType

# M, K and N, as in Paddle-Lite's test of its `fc` kernel.
_PADDLE_LITE = list(itertools.product((1, 72, 143), (1, 32, 63, 94), (1, 122)))


def cases(seed: int) -> list[OpCase]:
    """Those of `quick` for both ops, and more shapes on whole and on real numbers."""
    found = [
        case
        for kind in (FullyConnectedSpec, BatchMatMulSpec)
        for case in design.picked(kind, seed)
        if case.recipe.dtype is DType.FLOAT32
    ]
    for spec, data in itertools.product(_specs(), (Data.SMALL, Data.UNIFORM)):
        recipe = Recipe(dtype=DType.FLOAT32, data=data, runs=runs_for(spec), seed=seed)
        found.append(OpCase(spec, recipe))
    return design.mixed(seed, found)


def _specs() -> Iterator[OpSpec]:
    """Paddle-Lite's, and every tail for the two kernels to which `quick` gives few cases."""
    yield from (FullyConnectedSpec(input=(m, k), units=n) for m, k, n in _PADDLE_LITE)
    tails = edges(64)
    for (m, k), n in zip(crossed(tails), reversed(tails), strict=True):
        yield FullyConnectedSpec(input=(1, k), units=n)
        yield BatchMatMulSpec(a=(2, m, k), b=(2, k, n))
