"""One file for each op family: attributes, exact value, allowance and the cases worth trying."""

from abc import ABCMeta

from npuvet.ops import (
    add,
    batch_matmul,
    binary,
    blocks,
    conversion,
    convolution,
    convolution_kinds,
    curves,
    fully_connected,
    indexing,
    movement,
    pooling,
    reduction,
    resize,
    softmax,
    unary,
)
from npuvet.ops.spec import OpSpec

_FAMILIES = (
    convolution,
    convolution_kinds,
    fully_connected,
    batch_matmul,
    add,
    binary,
    pooling,
    reduction,
    softmax,
    unary,
    curves,
    resize,
    movement,
    indexing,
    conversion,
    blocks,
)
# Every spec with a name of its own, in the order of the families.
SPECS: dict[str, type[OpSpec]] = {
    kind.name: kind
    for family in _FAMILIES
    for kind in vars(family).values()
    if isinstance(kind, ABCMeta) and issubclass(kind, OpSpec) and "name" in vars(kind)
}
