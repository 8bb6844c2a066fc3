"""Draws graphs that a target takes, and steers them toward ops that have not yet met."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from npuvet.formats.format import Format
from npuvet.formats.model import InexpressibleError
from npuvet.graph import Graph, Spelling
from npuvet.ops.spec import OpSpec
from npuvet.suites.draw import Draw
from npuvet.suites.graphs import attributes, coverage, free_axes
from npuvet.suites.graphs.assembly import Assembly, Piece
from npuvet.suites.graphs.blocks import Blocks
from npuvet.suites.graphs.case import GraphCase
from npuvet.suites.graphs.growth import Growth
from npuvet.suites.graphs.node_builder import is_readable
from npuvet.suites.graphs.outline import Outline
from npuvet.suites.graphs.spec import INPUT, OPS, Sizes, label_of
from npuvet.suites.graphs.support import Support
from npuvet.suites.recipe import Recipe, Scales
from npuvet.suites.shared_plan import OPSETS
from npuvet.tensor import QUANTIZED, DType, Tensor

FEWEST_OPS, MOST_OPS = 2, 60

# A graph keeps mostly to one of these, so that ops which a pass rewrites together do meet.
_LAYERS = """conv2d conv2d depthwise_conv2d fully_connected batch_matmul add add mul sub relu relu6
    logistic tanh hard_swish softmax max_pool2d average_pool2d mean pad concatenation split reshape
    transpose slice transposed_conv2d resize_nearest resize_bilinear batch_norm layer_norm gelu
    leaky_relu prelu quantize dequantize gemm"""
_MOVES = """transpose transpose transpose reshape reshape slice slice strided_slice squeeze
    unsqueeze flatten expand tile pad split concatenation gather reverse unpack pack identity
    depth_to_space space_to_depth mean sum reduce_max softmax add relu"""
_CLAMPS_AND_CASTS = """cast cast cast clip clip relu relu6 relu1 maximum minimum quantize dequantize
    abs neg floor round add mul"""
_BROADCASTS = """add add sub mul mul div maximum minimum squared_difference where less greater equal
    logical_not logical_and pow neg sqrt exp reciprocal mean sum reduce_max expand"""
_THEMES = [
    tuple(x.split()) for x in (_LAYERS, _LAYERS, _MOVES, _MOVES, _CLAMPS_AND_CASTS, _BROADCASTS)
]
_COMMON = dict.fromkeys(op for theme in _THEMES for op in theme)
_TYPE_WEIGHTS = {DType.FLOAT32: 16, DType.INT8: 8, DType.UINT8: 4, DType.FLOAT16: 3, DType.INT32: 2}
_FREE_SIZES = ((2, 5, 1, 2), (1, 3, 2, 1), (3, 2, 6, 3), (4, 7, 3, 4), (1, 4, 1, 2), (5, 3, 9, 5))
_VALUES, _LARGE_VALUES = 3000, 40_000  # in one tensor
_LENGTHS = (0.1,) * 12 + (0.3,) * 3 + (1,)  # most are short, as a fault seldom needs many ops
_RANKS = (4, 4, 4, 4, 4, 3, 3, 3, 2, 2, 1, 5)
_TWINS, _HUBS = 0.05, 0.03  # the chance of each at every step
_TRIES = 12  # for one more op
_REMEMBERED = 50_000  # forms of ops
_DRAWS = 200  # for one graph


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What graphs may be made of."""

    format: Format
    ops: Collection[str] = ()
    types: Collection[DType] = ()
    """With none of these two, any will do."""
    size: tuple[int, int] = (FEWEST_OPS, MOST_OPS)
    free_axes: bool = True
    """Whether the target can run one model at several shapes."""

    @property
    def wanted(self) -> list[tuple[str, DType]]:
        """Each op in each type, and first those that most networks have."""

        def weight(op: str, dtype: DType) -> int:
            return _TYPE_WEIGHTS.get(dtype, 1) * (1 + 3 * (op in _COMMON))

        every = [
            (op, dtype)
            for op, kind in OPS.items()
            if (not self.ops or op in self.ops) and not self._lacks(kind)
            for dtype in kind.types
            if not self.types or dtype in self.types
        ]
        return sorted(every, key=lambda each: -weight(*each))

    def _lacks(self, kind: type[OpSpec]) -> bool:
        op = getattr(kind, "kind", None)
        return bool(op and self.format.lack(op))


@dataclass(frozen=True)
class Drawn:
    case: GraphCase
    outline: Outline


class Generator:
    """What it draws follows from its name, and from what it has been told of the target."""

    def __init__(self, scope: Scope, name: str) -> None:
        self.scope, self.support = scope, Support(scope.wanted)
        self._draw, self._met = Draw(f"graphs {name}"), Counter[coverage.Path]()
        self._blocks = Blocks(self._draw)
        self._opsets: dict[tuple[object, ...], int] = {}

    def probe(self, op: str, dtype: DType, tries: int) -> Drawn | None:
        """The op alone, and at first in its plainest form. None if it has no model."""
        ranks = sorted(attributes.ranks(OPS[op]), key=lambda rank: (abs(rank - 4 + tries), rank))
        for attempt in range(2 * _TRIES):
            growth = self._growth(Recipe(dtype=dtype, seed=self._seed()), is_probe=True)
            plain = not tries and attempt < _TRIES // 2
            if ranks and attempt < _TRIES and OPS[op].quantizes and op != "quantize":
                x = growth.source(
                    INPUT, attributes.shape(self._draw, ranks[0]), positive=attempt % 3 == 2
                )
                is_added = growth.add_op(op, x, dtype, plain=plain)
            else:
                is_added = growth.add_alone(op, dtype, plain=plain)
            if is_added and len(growth.vertices) == 1 and growth.loose:
                return self._finished(growth, [x.name for x in growth.loose])
        return None

    def graph(self) -> Drawn | None:
        """None if the ops that the target takes make no graph."""
        draw, (fewest, most) = self._draw, self.scope.size
        types = [
            x
            for x, ops in self.support.ops.items()
            for _ in range(_TYPE_WEIGHTS.get(x, 1) * (1 + len(ops) // 16))
        ]
        for _ in range(_DRAWS if types else 0):
            share = draw.choice(_LENGTHS) * draw.fraction()
            size = fewest + int(share * (most - fewest + 1) + draw.fraction())
            growth = self._grown(draw.choice(types), min(size, most))
            if fewest <= len(growth.vertices) <= most and growth.loose:
                drawn = self._with_outputs(growth)
                self._met.update(coverage.paths(drawn.outline.vertices))
                return drawn
        return None

    def _grown(self, dtype: DType, size: int) -> Growth:
        draw, support = self._draw, self.support
        opset = draw.choice(OPSETS) if self.scope.format.has_opsets and draw.fraction() < 0.4 else 0
        is_pow2 = dtype.is_quantized and self._happens(0.1, "scales=pow2")
        recipe = Recipe(
            dtype=dtype,
            opset=opset if self._happens(1, f"opset={opset}") else 0,
            scales=Scales.POW2 if is_pow2 else Scales.FREE,
            seed=self._seed(),
        )
        is_free = self.scope.free_axes and self._happens(0.15, "free axes")
        is_large = draw.fraction() < 0.06
        free = draw.shuffled(_FREE_SIZES)[: draw.choice((1, 1, 2)) * is_free]
        growth = self._growth(recipe, free, most_values=_LARGE_VALUES if is_large else _VALUES)
        theme = draw.choice([*_THEMES, (), (), (), (), ()])
        blocks = draw.choice((0, 0.1, 0.3, 0.7))

        def start() -> None:
            op = draw.choice(support.ops[dtype])
            is_alone = not (free or theme) and draw.fraction() < 0.25
            if not (is_alone and growth.add_alone(op, dtype, plain=False)):
                shape = attributes.shape(draw, draw.choice(_RANKS), is_large=is_large)
                growth.source(INPUT, _freed(shape, len(free), draw))

        start()
        hub: Tensor | None = None  # one that many ops read
        for _ in range(3 * size):
            if len(growth.vertices) >= size:
                break
            if draw.fraction() < 0.03 or not growth.live:
                start()
            if draw.fraction() < _TWINS and growth.add_twin():
                continue
            x = self._next_operand(growth)
            if hub is None and growth.vertices and draw.fraction() < _HUBS:
                hub = x
            x = hub if hub and draw.fraction() < 0.6 else x
            room = self.scope.size[1] - len(growth.vertices)
            is_block = x.shape and draw.fraction() < blocks
            if not (is_block and growth.add_block(self._blocks.drawn(x.shape, room), x)):
                self._extend(growth, x, theme)
        return growth

    def _next_operand(self, growth: Growth) -> Tensor:
        """Mostly the latest, which makes a graph deep. Any other gets one more reader."""
        chance = self._draw.fraction()
        live = list(filter(is_readable, growth.live)) or growth.live
        loose = [x for x in growth.loose if x in live]
        if chance < 0.72:
            return (loose or live)[-1]
        if chance < 0.8 and loose:
            return self._draw.choice(loose)
        return self._draw.choice(live[-6:] if chance < 0.93 else live)

    def _extend(self, growth: Growth, x: Tensor, theme: tuple[str, ...]) -> None:
        draw, support = self._draw, self.support
        is_free, needs = bool(growth.assembly.free_axes(x)), frozenset([label_of(x.name)])
        is_themed = theme and draw.fraction() < 0.85
        ops = theme if is_themed else (*support.ops.get(x.dtype, ()), "quantize")
        options = _readers(ops, len(x.shape), x.dtype, x.is_scaled, is_free)

        def met(op: str) -> list[int]:
            alone, *paths = coverage.paths_to(op, needs, growth.vertices)
            return [self._met[path] for path in paths or [alone]]

        for _ in range(_TRIES if options else 0):
            op = min((draw.choice(options) for _ in range(2 if theme else 6)), key=met)
            dtype = x.dtype
            if op == "quantize" and not x.is_scaled:
                dtype = draw.choice(
                    [each for each in QUANTIZED if support.takes(op, each)] or QUANTIZED
                )
            elif op == "where" and dtype is DType.BOOL:
                dtype = growth.assembly.recipe.dtype
            if support.takes(op, dtype) and any(
                growth.add_op(op, x, dtype, plain=draw.fraction() < (0.7 if theme else 0.4))
                for _ in range(2)
            ):
                return

    def _with_outputs(self, growth: Growth) -> Drawn:
        draw, loose = self._draw, [x.name for x in growth.loose]
        results = [
            x.name for piece in growth.assembly.pieces.values() if piece.spec for x in piece.results
        ]
        read = {x for piece in growth.assembly.pieces.values() for x in piece.node.read}
        loose += [x for x in results if x not in read and x not in loose]  # made of constants alone
        used = {label_of(x) for x in read}
        # Some of a split's parts go unused, and now and then a whole op.
        outputs = [x for x in loose if label_of(x) not in used or draw.fraction() < 0.6]
        if len(outputs) > 1 and self._happens(0.05, "an unused op"):
            outputs.remove(draw.choice(outputs[:-1]))
        inner = [x for x in results if x in read]
        count = draw.choice((0, 0, 0, 1, 1, 2)) + len(inner) // 12
        outputs = draw.shuffled([*outputs, *draw.shuffled(inner)[:count]])
        if has_unused := self._happens(0.04, "an unused input"):
            growth.source(INPUT, attributes.shape(draw, draw.choice((1, 2, 4))))
        return self._finished(growth, outputs, keeps_unused=has_unused)

    def _finished(
        self, growth: Growth, outputs: Sequence[str], *, keeps_unused: bool = False
    ) -> Drawn:
        case = growth.finish(outputs, keeps_unused=keeps_unused)
        return Drawn(case, Outline.completed(case.graph, growth.vertices))

    def _growth(
        self,
        recipe: Recipe,
        free: Sequence[tuple[int, ...]] = (),
        *,
        most_values: int = _VALUES,
        is_probe: bool = False,
    ) -> Growth:
        # One draw for a whole graph, since what is turned down is tried again and again.
        luck = None if is_probe else self._draw.fraction()
        admits = functools.partial(self._admits, luck=luck)
        return Growth(Assembly(recipe, free), self._draw, admits, most_values)

    def _admits(
        self, piece: Piece, assembly: Assembly, outline: Outline, *, luck: float | None
    ) -> bool:
        """It keeps an op whose chance is above the graph's `luck`. A probe needs none."""
        scope, support, op = self.scope, self.support, piece.node.op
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
        opset = self.scope.format.opset_for(_graph([piece], least))
        if not piece.spec or not (
            piece.spec.slides or piece.spec.weighted or len(self._opsets) > _REMEMBERED
        ):
            self._opsets[key] = opset
        return opset

    def _happens(self, chance: float, trait: str) -> bool:
        return self._draw.fraction() < chance * self.support.chance_of(trait)

    def _seed(self) -> int:
        return self._draw.choice(range(10_000))


@functools.lru_cache(maxsize=1024)
def _readers(ops: tuple[str, ...], *operand: Any) -> list[str]:
    return [op for op in ops if _may_read(op, *operand)]


def _may_read(op: str, rank: int, dtype: DType, is_scaled: bool, is_free: bool) -> bool:
    """A quick look, which spares most of the draws that would come to nothing."""
    kind = OPS[op]
    if op == "quantize":
        return rank > 0 and (is_scaled or dtype is DType.FLOAT32)
    is_typed = dtype in kind.types and (
        not dtype.is_quantized
        or is_scaled == kind.quantizes
        or (not is_scaled and dtype in kind.forms().plain)
    )
    return is_typed and rank in attributes.ranks(kind) and (not is_free or free_axes.may_take(kind))


def _freed(shape: tuple[int, ...], count: int, draw: Draw) -> Sizes:
    """The batch, the tokens, or an image's height and width."""
    sizes: list[int | str] = list(shape)
    axes = draw.shuffled(range(max(len(shape) - 1, 1)))
    for axis, name in zip(axes, "nm"[:count], strict=False):
        sizes[axis] = name
    return tuple(sizes)


def _graph(pieces: Sequence[Piece], opset: int = 0) -> Graph:
    """With all that they read as inputs, and all of their results as outputs."""
    nodes = tuple(node for piece in pieces for node in piece.nodes)
    made = dict.fromkeys(x for node in nodes for x in node.outputs)
    read = dict.fromkeys(
        x for node in nodes for x in node.inputs if x.data is None and x not in made
    )
    outputs = tuple(x for piece in pieces if piece.nodes for x in piece.results)
    return Graph(tuple(read), outputs, nodes, Spelling(opset))
