"""The ops of an .xmodel, each with the one tensor that it makes."""

from __future__ import annotations

import graphlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from npuvet.formats.network import MOST_AXES, Edge, MalformedError, require_count
from npuvet.formats.xmodel.attributes import Attributes
from npuvet.formats.xmodel.schema import text
from npuvet.tensor import Shape

CONSTANTS = ("const", "const-fix")
INPUTS = ("data", "data-fix")
MOST_SHIFT = 128  # of a fix point or a shift, either way

_TYPES = ("int", "uint", "xint", "xuint", "float", "bfloat")  # x marks fixed point


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    name: str
    kind: str
    attributes: Attributes
    arguments: Mapping[str, Sequence[Node]]
    edge: Edge
    stored_type: str
    """The file's own word for its tensor's type, as in `xint8`."""
    fix_point: int | None
    """real = stored * 2^-fix_point."""
    tensor_attributes: Attributes

    def __str__(self) -> str:
        return f"op {self.name[:80]!r} ({self.kind[:40]!r})"

    def __repr__(self) -> str:
        return str(self)

    @property
    def shape(self) -> Shape:
        return self.edge.shape or ()

    @property
    def producers(self) -> list[Node]:
        return [node for nodes in self.arguments.values() for node in nodes]


def nodes_of(ops: Sequence[Any]) -> dict[bytes, Node]:
    """By their names as stored, and in an order in which they can run."""
    require_count(len(ops), "ops")
    by_name = {op.name: op for op in ops}
    if not ops:
        raise MalformedError("it has no ops, so it is cut short or is not an .xmodel")
    if len(by_name) < len(ops) or len({op.tensor.name for op in ops}) < len(ops):
        raise MalformedError("two of its ops or tensors have the same name")
    needs = {op.name: [name for each in op.arguments for name in each.ops] for op in ops}
    require_count(sum(map(len, needs.values())), "operands")
    nodes: dict[bytes, Node] = {}
    try:
        for name in graphlib.TopologicalSorter(needs).static_order():
            if name not in by_name:
                raise MalformedError(f"it uses op {text(name)[:80]!r}, which it does not have")
            nodes[name] = _node(by_name[name], nodes)
    except graphlib.CycleError:
        raise MalformedError("its ops form a cycle") from None
    return nodes


def _node(op: Any, earlier: Mapping[bytes, Node]) -> Node:
    name, kind, tensor = text(op.name), text(op.kind), op.tensor
    if not kind or not op.HasField("tensor") or len(tensor.shape) > MOST_AXES:
        raise MalformedError(f"op {name[:80]!r} has no type, or no possible tensor")
    attributes = Attributes(tensor.attributes, f"tensor {text(tensor.name)[:80]!r}")
    family = _TYPES[tensor.type] if 0 <= tensor.type < len(_TYPES) else "unknown"
    fix_point, bits = None, tensor.bits
    if (family == "unknown" or not bits) and "fix_point" in attributes:
        # A release that numbers its types otherwise still describes fixed point in attributes.
        family = "xint" if attributes.flag("if_signed", True) else "xuint"
        bits = attributes.integer("bit_width", 1, 64, bits)
    if "fix_point" in attributes and family != "float":
        fix_point = attributes.integer("fix_point", -MOST_SHIFT, MOST_SHIFT)
    return Node(
        name=name,
        kind=kind,
        attributes=Attributes(op.attributes, f"op {name[:80]!r}"),
        arguments={text(each.name): [earlier[x] for x in each.ops] for each in op.arguments},
        edge=Edge(
            name=text(tensor.name),
            type=f"{family.removeprefix('x')}{bits}",
            shape=tuple(tensor.shape),
            scales=() if fix_point is None else (2.0**-fix_point,),
            zero_points=() if fix_point is None else (0,),
        ),
        stored_type=f"{family}{bits}",
        fix_point=fix_point,
        tensor_attributes=attributes,
    )
