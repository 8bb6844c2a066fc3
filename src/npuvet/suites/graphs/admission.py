"""Decides whether a graph may keep an op: whether its format and its target take it there."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from npuvet.formats.model import InexpressibleError
from npuvet.graph import Graph, Spelling
from npuvet.suites.graphs import coverage
from npuvet.suites.graphs.assembly import Assembly, Piece
from npuvet.suites.graphs.outline import Outline
from npuvet.suites.graphs.scope import Scope
from npuvet.suites.graphs.support import Support

_REMEMBERED = 50_000  # forms of ops


class Admission:
    def __init__(self, scope: Scope, support: Support, met: Counter[coverage.Path]) -> None:
        """What it turns down counts as `met`."""
        self._scope, self._support, self._met = scope, support, met
        self._opsets: dict[tuple[object, ...], int] = {}

    def admits(
        self, piece: Piece, assembly: Assembly, outline: Outline, *, luck: float | None
    ) -> bool:
        """It keeps an op whose chance is above the graph's `luck`. A probe needs none."""
        scope, support, op = self._scope, self._support, piece.node.op
        types = {x.dtype for x in piece.results if not (x.is_whole and op in scope.ops)}
        if scope.types and not types <= set(scope.types):
            return False
        if len(piece.nodes) > 1 and (luck is None or not support.takes("quantize", piece.dtype)):
            return False
        if luck is not None and not support.takes(op, piece.dtype):
            return False
        pieces, before = [*assembly.pieces.values(), piece], assembly.recipe.opset
        try:
            opset = self._opset_for(piece, before)
            if opset != before:  # which the other ops must then have too
                opset = scope.format.opset_for(_graph(pieces, opset))
        except InexpressibleError:
            return False
        if luck is not None:
            outline = replace(outline, traits=frozenset([f"opset={opset}"] if opset else ()))
            others = outline.vertices.values() if opset != before else ()
            chances = [support.chance_in(x, outline) for x in others]
            if luck >= min([support.chance(piece.node.label, outline), *chances]):
                # Or it would stay the one that has met the others least.
                needs = outline.vertices[piece.node.label].needs
                self._met.update(coverage.paths_to(op, needs, outline.vertices))
                return False
            may_transpose = support.takes("transpose", piece.dtype)
            if not may_transpose and scope.format.adds_transposes(_graph(pieces)):
                return False
        if opset != before:  # so that an op which is refused in that opset can be found alone
            assembly.recipe = replace(assembly.recipe, opset=opset)
        return True

    def _opset_for(self, piece: Piece, least: int) -> int:
        """Raises InexpressibleError. For most ops the sizes have no part in that."""
        node = piece.nodes[-1]
        forms = (
            (x.dtype, x.is_scaled, x.quantization.block, len(x.shape), x.data is None)
            for x in (*node.inputs, *node.outputs)
        )
        key = (node.op, least, len({x.shape for x in node.inputs}), *forms)
        if key in self._opsets:
            return self._opsets[key]
        opset = self._scope.format.opset_for(_graph([piece], least))
        has_sizes = piece.spec and (piece.spec.slides or piece.spec.weighted)
        if not has_sizes and len(self._opsets) < _REMEMBERED:
            self._opsets[key] = opset
        return opset


def _graph(pieces: Sequence[Piece], opset: int = 0) -> Graph:
    """With all that they read as inputs, and all of their results as outputs."""
    nodes = tuple(node for piece in pieces for node in piece.nodes)
    made = dict.fromkeys(x for node in nodes for x in node.outputs)
    read = dict.fromkeys(
        x for node in nodes for x in node.inputs if x.data is None and x not in made
    )
    outputs = tuple(x for piece in pieces if piece.nodes for x in piece.results)
    return Graph(tuple(read), outputs, nodes, Spelling(opset))
