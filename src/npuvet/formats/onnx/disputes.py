"""The nodes on whose result ONNX's text, its shape inference and its runtimes disagree."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from npuvet.formats.network import Edge
from npuvet.formats.onnx import nodes
from npuvet.tensor import Shape

# Where these have no axes to reduce, releases of ONNX differ on whether they return their input.
_TWO_STAGE_REDUCTIONS = ("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceSumSquare")


def dispute(node: Any, inner: Iterable[Any], opset: int, operands: Sequence[Edge | None]) -> str:
    """As `Operation.dispute`, of a node or of the `inner` ones that it runs.

    Where a size is unknown, it is enough that some size is disputed.
    """
    # An attribute that a function's caller gives has no value here.
    plain = (each for each in inner if not any(a.ref_attr_name for a in each.attribute))
    for each, edges in ((node, operands), *((each, ()) for each in plain)):
        # If an attribute has the wrong type, a runtime will say so.
        with contextlib.suppress(TypeError, AttributeError):
            if found := _of_node(each, opset, edges):
                return found
    return ""


def _of_node(node: Any, opset: int, operands: Sequence[Edge | None]) -> str:
    if not node.input or not (nodes.is_own(node) or node.domain == "com.microsoft"):
        return ""
    kind, given = node.op_type, nodes.attributes(node)
    shapes = [edge.shape if edge else None for edge in (*operands, *[None] * 4)]
    x, second = shapes[:2]
    if kind in nodes.POOLS:
        return _of_pool(node, opset, given, x)
    if kind in nodes.CONVOLUTIONS:
        axes = _axes(given, x, shapes[nodes.CONVOLUTIONS[kind]])
        return _NEGATIVE_PADS if any(_crops_the_start(given, axis, 3) for axis in axes) else ""
    if kind == "ConvTranspose":
        return _of_transposed(opset, given, list(_axes(given, x, second)))
    if kind == "PRelu" and opset < 7 and _fits_two_axes(x, second):
        return "which axis a PRelu's slopes are for, before opset 7"
    if kind == "Squeeze" and (second == (0,) or given.get("axes") == ()) and 1 in (x or (1,)):
        return "whether an empty list of axes squeezes every axis or none"
    has_axes = any(node.input[1:]) and second != (0,)
    if kind in _TWO_STAGE_REDUCTIONS and given.get("noop_with_empty_axes") and not has_axes:
        return "whether a reduction over no axes returns its input unchanged"
    if kind == "TopK" and given.get("sorted") == 0:
        return "the order of results that are not sorted"
    if kind == "RoiAlign" and given.get("mode") == "max":
        return "whether the maximum is taken before or after interpolating"
    return ""


_NEGATIVE_PADS = "where the windows lie when auto_pad gives a negative padding"


@dataclass(frozen=True)
class _Axis:
    size: int
    extent: int  # of the window, with its dilation
    stride: int
    before: int
    after: int
    number: int

    @property
    def same_padding(self) -> int:
        """In all, by ONNX's formula for SAME_UPPER and SAME_LOWER."""
        return (self.size - 1) // self.stride * self.stride + self.extent - self.size


def _axes(given: Mapping[str, Any], x: Shape | None, weights: Shape | None) -> Iterator[_Axis]:
    kernel = given.get("kernel_shape") or (weights or ())[2:]
    sizes = (x or ())[1:-1] if given.get("channels_last") else (x or ())[2:]
    strides, dilations = (given.get(x) or (1,) * len(kernel) for x in ("strides", "dilations"))
    pads = given.get("pads") or (0,) * 2 * len(kernel)
    rows = zip(kernel, strides, dilations, pads, pads[len(kernel) :], strict=False)
    for number, (taps, stride, dilation, before, after) in enumerate(rows):
        extent = (taps - 1) * dilation + 1
        # What is disputed repeats with the stride.
        for size in sizes[number : number + 1] or range(extent, extent + min(stride, 64)):
            if stride > 0:
                yield _Axis(size, extent, stride, before, after, number)


def _crops_the_start(given: Mapping[str, Any], axis: _Axis, least: int) -> bool:
    """Most take a negative padding as 0. ONNX Runtime splits it as it does any other, and so skips
    the first values once `least` are left over, or under SAME_LOWER one more."""
    more = {"SAME_UPPER": 0, "SAME_LOWER": 1}.get(given.get("auto_pad", ""))
    return more is not None and -axis.same_padding >= least + more


def _of_pool(node: Any, opset: int, given: Mapping[str, Any], x: Shape | None) -> str:
    mode, axes = given.get("auto_pad", "NOTSET"), list(_axes(given, x, None))
    is_same = mode.startswith("SAME")
    for axis in axes:
        # The text puts an odd one of SAME_LOWER at the start, which ONNX's own MaxPool obeys.
        is_odd_one = node.op_type == "MaxPool" and mode == "SAME_LOWER" and axis.same_padding < 0
        if is_odd_one or _crops_the_start(given, axis, 2):
            return _NEGATIVE_PADS
        padding = max(axis.same_padding, 0) if is_same else axis.before + axis.after
        steps, rest = divmod(axis.size + padding - axis.extent, axis.stride)
        if given.get("ceil_mode") and rest:
            starts_inside = (steps + 1) * axis.stride < axis.size + axis.before
            if starts_inside and mode == "VALID":
                return "whether ceil_mode adds a window when auto_pad is VALID"
            if not starts_inside and opset < nodes.POOLS_SETTLED:
                return "whether ceil_mode adds a window that starts past the input, before opset 22"
    # npuvet computes the other dilated pools itself, and so need not ask a runtime about them.
    is_borrowed = node.op_type == "LpPool" or len(given.get("kernel_shape", ())) > 2
    if (
        is_same
        and max(given.get("dilations") or (1,)) > 1
        and (is_borrowed or any(node.output[1:]))
    ):
        return "whether auto_pad counts a pool's dilation"
    return ""


def _of_transposed(opset: int, given: Mapping[str, Any], axes: Sequence[_Axis]) -> str:
    wanted, extra = given.get("output_shape"), given.get("output_padding", ())
    for axis in axes if given.get("auto_pad", "").startswith("SAME") else ():
        covered = (axis.size - 1) * axis.stride + axis.extent + sum(extra[axis.number :][:1])
        size = sum(wanted[axis.number :][:1]) if wanted else axis.size * axis.stride
        if covered < size:
            return "the output of a ConvTranspose whose auto_pad gives a negative padding"
        if wanted and opset < 11 and (covered - size) % 2:
            return "which side of a ConvTranspose has the odd padding, before opset 11"
    return ""


def _fits_two_axes(x: Shape | None, slopes: Shape | None) -> bool:
    """Whether the slopes could be the channels', and also those of the last axis."""
    if slopes is None or len(slopes) != 1 or slopes[0] == 1:
        return False
    return x is None or (len(x) > 2 and x[1] == x[-1] == slopes[0])
