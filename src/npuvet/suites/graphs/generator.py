"""Draws graphs that a target takes, and steers them toward ops that have not yet met."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from npuvet.suites.draw import Draw
from npuvet.suites.graphs import attributes, coverage, free_axes
from npuvet.suites.graphs.admission import Admission
from npuvet.suites.graphs.assembly import Assembly
from npuvet.suites.graphs.blocks import Blocks
from npuvet.suites.graphs.case import GraphCase
from npuvet.suites.graphs.growth import Growth
from npuvet.suites.graphs.node_builder import is_readable
from npuvet.suites.graphs.outline import Outline
from npuvet.suites.graphs.scope import THEMES, TYPE_WEIGHTS, Scope
from npuvet.suites.graphs.spec import INPUT, OPS, Sizes, label_of
from npuvet.suites.graphs.support import Support
from npuvet.suites.recipe import Recipe, Scales
from npuvet.suites.shared_plan import OPSETS
from npuvet.tensor import QUANTIZED, DType, Tensor

_FREE_SIZES = ((2, 5, 1, 2), (1, 3, 2, 1), (3, 2, 6, 3), (4, 7, 3, 4), (1, 4, 1, 2), (5, 3, 9, 5))
_VALUES, _LARGE_VALUES = 3000, 40_000  # in one tensor
_LENGTHS = (0.1,) * 12 + (0.3,) * 3 + (1,)  # most are short, as a fault seldom needs many ops
_RANKS = (4, 4, 4, 4, 4, 3, 3, 3, 2, 2, 1, 5)
_TWINS, _HUBS = 0.05, 0.03  # the chance of each at every step
_TRIES = 12  # for one more op
_DRAWS = 200  # for one graph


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
        self._admission = Admission(scope, self.support, self._met)

    def probe(self, op: str, dtype: DType, tries: int) -> Drawn | None:
        """The op alone, and at first in its plainest form. None if it has no model."""
        ranks = sorted(attributes.ranks(OPS[op]), key=lambda rank: (abs(rank - 4 + tries), rank))
        for attempt in range(2 * _TRIES):
            growth = self._growth(Recipe(dtype=dtype, seed=self._seed()), is_probe=True)
            plain = not tries and attempt < _TRIES // 2
            if ranks and attempt < _TRIES and OPS[op].quantizes and op != "quantize":
                shape = attributes.shape(self._draw, ranks[0])
                x = growth.source(INPUT, shape, positive=attempt % 3 == 2)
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
            for _ in range(TYPE_WEIGHTS.get(x, 1) * (1 + len(ops) // 16))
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
        theme = draw.choice([*THEMES, (), (), (), (), ()])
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
                taken = [each for each in QUANTIZED if support.takes(op, each)]
                dtype = draw.choice(taken or QUANTIZED)
            elif op == "where" and dtype is DType.BOOL:
                dtype = growth.assembly.recipe.dtype
            if support.takes(op, dtype) and any(
                growth.add_op(op, x, dtype, plain=draw.fraction() < (0.7 if theme else 0.4))
                for _ in range(2)
            ):
                return

    def _with_outputs(self, growth: Growth) -> Drawn:
        draw, loose = self._draw, [x.name for x in growth.loose]
        pieces = growth.assembly.pieces.values()
        results = [x.name for piece in pieces if piece.spec for x in piece.results]
        read = {x for piece in pieces for x in piece.node.read}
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
        admits = functools.partial(self._admission.admits, luck=luck)
        return Growth(Assembly(recipe, free), self._draw, admits, most_values)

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
