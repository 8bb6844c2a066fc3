"""The generated cases that are like an op of a real model, or a part of a larger case."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from npuvet.graph import Node
from npuvet.ops import SPECS
from npuvet.ops.broadcast import Operands
from npuvet.ops.dot_product import DotProduct
from npuvet.ops.space import Data
from npuvet.ops.spec import OpSpec
from npuvet.suites.case import OpCase
from npuvet.suites.recipe import Recipe, Zero

_DATA = (Data.UNIFORM, Data.OFFSET, Data.EXTREME, Data.CLIP, Data.PEAK, Data.SMALL, Data.BIG_BIAS)


def resembling(node: Node, is_constant: Sequence[bool]) -> Iterator[OpCase]:
    """Cases with the node's op, shapes and kind of quantization, on each kind of data in turn."""
    x, output = node.inputs[0], node.outputs[0]
    dtype = output.dtype if output.is_scaled else x.dtype
    zero = Zero.ANY
    if x.is_scaled and dtype.numpy.itemsize == 1:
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
    """Each layer is offered the node's sizes and attributes, and kept if it then has its op."""
    offered = {**vars(node.op), **_sizes(node, is_constant)}
    for kind in SPECS.values():
        names = {field.name for field in dataclasses.fields(kind)}
        with contextlib.suppress(TypeError, ValueError, IndexError):
            spec: Any = kind(**{name: offered[name] for name in names & set(offered)})
            is_alike = spec.output == node.outputs[0].shape and getattr(spec, "op", None) == node.op
            weights = getattr(spec, "weights", None)
            if is_alike and weights in (None, *(x.shape for x in node.inputs[1:2])):
                yield spec


def _sizes(node: Node, is_constant: Sequence[bool]) -> dict[str, Any]:
    x, *others = (each.shape for each in node.inputs)
    sizes: dict[str, Any] = {"input": x, "a": x}
    if others:
        constants = {(True, False): Operands.CONSTANT_A, (False, True): Operands.CONSTANT_B}
        operands = constants.get((is_constant[0], is_constant[1]), Operands.LIVE)
        sizes |= {"b": others[0], "operands": operands, "constant_b": is_constant[1]}
    if isinstance(node.op, DotProduct):
        weights = others[0]
        count = weights[node.op.channel_axis]
        sizes |= {"filters": count, "units": count, "kernel": weights[1:3], "bias": len(others) > 1}
        sizes |= {"multiplier": max(count // x[-1], 1), "groups": max(x[-1] // weights[-1], 1)}
        sizes["flatten"] = x[-1] != weights[-1]
    return sizes
