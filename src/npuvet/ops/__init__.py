"""One file for each op family: attributes, exact value, allowance and the cases worth trying."""

from abc import ABCMeta

from npuvet.ops import (
    add,
    attention_specs,
    batch_matmul,
    binary,
    blocks,
    cast,
    conversion,
    convolution,
    convolution_kinds,
    curves,
    division,
    elementary,
    fully_connected,
    gates,
    gathering,
    gemm,
    indexing,
    integer_products,
    logic,
    mixed,
    movement,
    norm_specs,
    ordering,
    pooling,
    recurrent,
    reduction,
    regrouping,
    resize,
    sampling,
    scans,
    scattering,
    softmax,
    transformer_blocks,
    unary,
    variadic,
)
from npuvet.ops.spec import OpSpec

_FAMILIES = (
    convolution,
    convolution_kinds,
    fully_connected,
    batch_matmul,
    gemm,
    mixed,
    integer_products,
    add,
    binary,
    division,
    variadic,
    logic,
    pooling,
    reduction,
    ordering,
    scans,
    softmax,
    norm_specs,
    attention_specs,
    recurrent,
    unary,
    curves,
    gates,
    elementary,
    resize,
    sampling,
    movement,
    regrouping,
    indexing,
    gathering,
    scattering,
    conversion,
    cast,
    blocks,
    transformer_blocks,
)
# Every spec with a name of its own, in the order of the families.
SPECS: dict[str, type[OpSpec]] = {
    kind.name: kind
    for family in _FAMILIES
    for kind in vars(family).values()
    # `issubclass` would ask every heir of an abstract class, at each start.
    if isinstance(kind, ABCMeta) and OpSpec in kind.__mro__ and "name" in vars(kind)
}
