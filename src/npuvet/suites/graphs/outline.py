"""A graph without its sizes: by this one failure is told from another, and found in a new graph."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from npuvet.ops.fields import Role, named, roles
from npuvet.suites import words
from npuvet.suites.graphs.assembly import Assembly, Piece
from npuvet.suites.graphs.case import GraphCase
from npuvet.suites.graphs.spec import OPS, GraphSpec, label_of

# Shrinking puts these in place of other ops, so in a smallest graph they may stand for any.
PLAINEST = ("relu", "add", "max_pool2d")
READ_OUTPUT, SEVERAL_OUTPUTS = "an output that is read", "several outputs"
ON_CONSTANTS = "an op on constants"

_TOLD_BY_OPERANDS = ("type", "operands", "constant_b", "twice", "balance", "reach")


@dataclass(frozen=True)
class Vertex:
    op: str
    dtype: str
    traits: frozenset[str]
    """Its attributes that are not at their defaults, and what kinds of operands it has."""
    sizes: frozenset[str]
    """What a device may refuse it for, beside those."""
    needs: frozenset[str]
    """The labels of the ops, inputs and constants that it reads."""
    is_constant: bool

    @classmethod
    def of(cls, piece: Piece, assembly: Assembly) -> Vertex:
        node, last, kind = piece.node, piece.nodes[-1], OPS[piece.node.op]
        traits, shapes = set(), [x.shape for x in last.inputs]
        for key, value in node.told.items():
            if key in _TOLD_BY_OPERANDS or roles(kind).get(key) in (Role.OPERAND, Role.AXIS):
                continue
            if isinstance(value, bool | enum.Enum):
                traits.add(f"{key}={words.spelled(value)}")
            elif key == "shares" or words.has_default(kind, key):  # a size has no default
                traits.add(key)
        for place, x in enumerate(last.inputs[: 1 if kind.weighted else 2]):
            if x.data is not None or x in assembly.constants:
                traits.add(f"{'constant' if x.data is not None else 'folded'} operand {place + 1}")
        flags = {
            "one operand twice": len(set(last.inputs)) < len(last.inputs),
            "broadcast": last.op.elementwise and len(set(shapes)) > 1,
            "requantized operand": len(piece.nodes) > 1,
            "no scale": piece.dtype.is_quantized and last.inputs[0].is_whole,
            "free axes": any(assembly.free_axes(assembly.tensors[x]) for x in node.read),
        }
        traits.update(name for name, holds in flags.items() if holds)

        sizes = frozenset(_sizes(piece))
        needs = frozenset(node.needs)
        return cls(node.op, piece.dtype.value, frozenset(traits), sizes, needs, piece.is_constant)


def _sizes(piece: Piece) -> Iterator[str]:
    last, kind = piece.nodes[-1], OPS[piece.node.op]
    shape = last.inputs[0].shape
    yield from (f"operand {n + 1} of rank {len(x.shape)}" for n, x in enumerate(last.inputs[:2]))
    yield f"result of rank {len(last.outputs[0].shape)}"
    yield from ["batch"] * (len(shape) > 1 and shape[0] > 1)
    for key in named(kind, Role.WINDOW, Role.DILATION):
        yield f"{key} {max(getattr(piece.spec, key))}"
    for key in named(kind, Role.AXIS):
        axes = getattr(piece.spec, key)
        for axis in axes if isinstance(axes, tuple) else (axes,):
            yield f"axis {axis % max(len(shape), 1)} of {len(shape)}"
    for key, value in piece.node.told.items():
        if isinstance(value, tuple) and roles(kind).get(key) is not Role.OPERAND:
            holds = {
                "empty": not value,
                "negative": min(value, default=0) < 0,
                "past 1": max(value, default=0) > 1,
                "uneven": len(set(value)) > 1,
            }
            yield from (f"{key} {name}" for name in holds if holds[name])


@dataclass(frozen=True)
class Outline:
    vertices: Mapping[str, Vertex]
    """Of its ops, by their labels and in their order."""
    traits: frozenset[str] = frozenset()
    """Those of the graph as a whole."""

    @classmethod
    def of(cls, case: GraphCase) -> Outline:
        """Raises ValueError if the case is impossible."""
        pieces = case.assembly.pieces
        vertices = {x.label: Vertex.of(pieces[x.label], case.assembly) for x in case.graph.ops}
        return cls.completed(case.graph, vertices)

    @classmethod
    def completed(cls, graph: GraphSpec, vertices: Mapping[str, Vertex]) -> Outline:
        """With what follows from the graph's outputs."""
        shown = {label_of(x) for x in graph.outputs if x in graph.read}
        used = {label_of(x) for x in (*graph.read, *graph.outputs)}
        traits = {
            "an unused op" if x.is_op else "an unused input"
            for x in graph.nodes
            if x.label not in used
        }
        traits.update([SEVERAL_OUTPUTS] * (len(graph.outputs) > 1))
        traits.update(ON_CONSTANTS for x in vertices.values() if x.is_constant)
        traits.update(words.spell(replace(graph.recipe, seed=0), omit="dtype"))
        marked = {
            label: replace(x, traits=x.traits | {READ_OUTPUT}) if label in shown else x
            for label, x in vertices.items()
        }
        return cls(marked, frozenset(traits))

    @property
    def signature(self) -> tuple[object, ...]:
        """Two smallest graphs that have the same are taken for one fault."""
        order = list(self.vertices)
        each = [
            (
                x.op,
                x.dtype,
                x.traits,
                tuple(self._relation(label, other) for other in order[:place]),
            )
            for place, (label, x) in enumerate(self.vertices.items())
        ]
        return *each, frozenset(trait.partition("=")[0] for trait in self.traits)

    def places_in(
        self, other: Outline, *, loosely: bool = False, last: str = ""
    ) -> Iterator[dict[str, str]]:
        """Each way in which the other has these ops, joined as they are here, by their labels.

        `loosely`, the plainest ops stand for any, and types do not count. `last` is where its last
        op must be.
        """
        order = list(self.vertices)[::-1]

        def fits(own: Vertex, its: Vertex) -> bool:
            is_alike = own.op == its.op or (loosely and own.op in PLAINEST)
            return is_alike and (loosely or own.dtype == its.dtype) and own.traits <= its.traits

        def extended(found: dict[str, str]) -> Iterator[dict[str, str]]:
            if len(found) == len(order):
                yield found
                return
            label = order[len(found)]
            for place in [last] if last and not found else other.vertices:
                if (
                    fits(self.vertices[label], other.vertices[place])
                    and place not in found.values()
                    and all(
                        self._relation(x, label) <= other._relation(y, place)
                        for x, y in found.items()
                    )
                ):
                    yield from extended(found | {label: place})

        return extended({}) if last or self.traits <= other.traits else iter(())

    def _relation(self, later: str, earlier: str) -> frozenset[str]:
        needs = self.vertices[later].needs
        holds = {
            "reads": earlier in needs,
            "shares": not needs.isdisjoint(self.vertices[earlier].needs),
        }
        return frozenset(name for name in holds if holds[name])
