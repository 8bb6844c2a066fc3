"""One file for each op family: attributes, exact value, allowance and the cases worth trying."""

from abc import ABCMeta

from npuvet.ops import (
    add,
    batch_matmul,
    binary,
    blocks,
    conversion,
    convolution_kinds,
    convolution_layers,
    fully_connected,
    movement_layers,
    pooling,
    reduction,
    resize,
    softmax,
    unary_layers,
)
from npuvet.ops.layer import Layer

_FAMILIES = (
    convolution_layers,
    convolution_kinds,
    fully_connected,
    batch_matmul,
    add,
    binary,
    pooling,
    reduction,
    softmax,
    unary_layers,
    resize,
    movement_layers,
    conversion,
    blocks,
)
# Every layer with a name of its own, in the order of the families.
LAYERS: dict[str, type[Layer]] = {
    kind.name: kind
    for family in _FAMILIES
    for kind in vars(family).values()
    if isinstance(kind, ABCMeta) and issubclass(kind, Layer) and "name" in vars(kind)
}
