"""The generated cases that are like an op of a real model, or a part of a larger case."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from npuvet.graph import Node
from npuvet.ops import SPECS
from npuvet.ops.fields import Role, named
from npuvet.ops.space import Data
from npuvet.ops.spec import OpSpec, SingleOpSpec
from npuvet.suites.case import OpCase
from npuvet.suites.recipe import Recipe, Zero

_DATA = (Data.UNIFORM, Data.OFFSET, Data.EXTREME, Data.CLIP, Data.PEAK, Data.SMALL, Data.BIG_BIAS)


def resembling(node: Node, is_constant: Sequence[bool]) -> Iterator[OpCase]:
    """Cases with the node's op, shapes and kind of quantization, on each kind of data in turn."""
    x, output = node.inputs[0], node.outputs[0]
    dtype = output.dtype if output.is_scaled else x.dtype
    zero = Zero.ANY
    if x.is_scaled and dtype.has_zero_point:
        low, high = x.dtype.limits
        places = {low: Zero.MIN, high: Zero.MAX, (low + high + 1) // 2: Zero.MID}
        zero = places.get(x.quantization.zero_point, Zero.ANY)
    per_channel = any(len(each.quantization.scales) > 1 for each in node.inputs)
    for spec in _specs(node, is_constant):
        for data in _DATA:
            with contextlib.suppress(ValueError):
                recipe = Recipe(dtype=dtype, per_channel=per_channel, zero=zero, data=data)
                yield OpCase.parse(OpCase(spec, recipe).id)


def _specs(node: Node, is_constant: Sequence[bool]) -> Iterator[OpSpec]:
    """Each spec of the node's op is offered its attributes and sizes, and kept if it has them."""
    shapes = [x.shape for x in node.inputs]
    for kind in SPECS.values():
        if issubclass(kind, SingleOpSpec) and kind.kind is type(node.op):
            with contextlib.suppress(TypeError, ValueError, IndexError):
                offered = vars(node.op) | dict(zip(named(kind, Role.OPERAND), shapes, strict=False))
                offered |= kind.fields_from(node, is_constant)
                spec = kind(**{k: x for k, x in offered.items() if k in kind.__dataclass_fields__})
                is_alike = spec.op == node.op and spec.output == node.outputs[0].shape
                if is_alike and spec.input_shapes == shapes[: len(spec.input_shapes)]:
                    yield spec
