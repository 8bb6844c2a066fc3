"""One random graph while it grows."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from npuvet.ops.broadcast import BroadcastSpec, Operands
from npuvet.ops.fields import Role, named
from npuvet.ops.space import Choices
from npuvet.ops.variadic import VariadicSpec
from npuvet.suites.draw import Draw
from npuvet.suites.graphs import attributes, blocks
from npuvet.suites.graphs.assembly import Assembly, Piece
from npuvet.suites.graphs.case import GraphCase
from npuvet.suites.graphs.liveliness import is_lively
from npuvet.suites.graphs.outline import Outline, Vertex
from npuvet.suites.graphs.spec import (
    CONSTANT,
    DRAWN,
    INPUT,
    OPS,
    GraphSpec,
    NodeSpec,
    Sizes,
    label_of,
    labels,
)
from npuvet.tensor import DType, Tensor

# Whether a graph may keep the op that it has just been given.
Filter = Callable[[Piece, Assembly, Outline], bool]

_NUMBERS = ("0", "1", "1", "-1", "2", "0.5", "3", "-2.5")
_MOST_RESULTS = 6  # of one op
_JOINS = ("concatenation", "pack")
_WITH_A_SECOND_OF_ITS_SHAPE = (
    *("swiglu", "geglu", "skip_layer_norm", "skip_rms_norm"),
    *("scaled_dot_product_attention", "multi_head_attention"),
)
_FOLDED = ("neg", "abs", "tanh", "relu", "mul", "add", "reverse", "softmax", "exp")


class Growth:
    """Each method that adds something tells whether it could."""

    def __init__(self, assembly: Assembly, draw: Draw, admits: Filter, most_values: int) -> None:
        self.assembly, self._draw = assembly, draw
        self._admits, self._most_values = admits, most_values
        self.vertices: dict[str, Vertex] = {}
        self.live: list[Tensor] = []
        """The inputs, and the results that follow from one."""
        self._read: set[str] = set()

    @property
    def loose(self) -> list[Tensor]:
        """The results that nothing reads yet."""
        return [
            x for x in self.live if x.name not in self._read and label_of(x.name) in self.vertices
        ]

    def finish(self, outputs: Sequence[str], *, keeps_unused: bool = False) -> GraphCase:
        nodes = [piece.node for piece in self.assembly.pieces.values()]
        kept = tuple(
            x for x in nodes if x.is_op or x.label in self._read or (keeps_unused and x.op == INPUT)
        )
        free = tuple(self.assembly.free.values())
        is_free = any(isinstance(size, str) for node in kept for size in node.shape)
        spec = GraphSpec(self.assembly.recipe, kept, tuple(outputs), free if is_free else ())
        return GraphCase(spec, self.assembly.finish(spec) if spec.free == free else None)

    def source(self, op: str, shape: Sizes, like: Tensor | None = None, **words: Any) -> Tensor:
        """A new input or constant."""
        if like and like.dtype is not self.assembly.recipe.dtype:
            words["type"] = like.dtype
        if like and like.is_whole and like.dtype.is_quantized:
            words["plain"] = True
        label = next(labels(self.assembly.pieces))
        piece = self.assembly.piece(NodeSpec(label, op, (), words, shape))
        self.assembly.add(piece)
        self.live += piece.results if op == INPUT else ()
        return piece.results[0]

    def add_alone(self, op: str, dtype: DType, *, plain: bool) -> bool:
        """With operands that the op draws itself."""
        with contextlib.suppress(ValueError):
            words = attributes.drawn(OPS[op], None, self._draw, plain=plain)
            return self._add(op, (), words | self._typed(op, dtype, self.assembly.recipe.dtype))
        return False

    def add_op(self, op: str, x: Tensor, dtype: DType, *, plain: bool) -> bool:
        """One that reads this tensor."""
        with contextlib.suppress(ValueError):
            words = attributes.drawn(OPS[op], x.shape, self._draw, plain=plain)
            operands = self._operands(op, x, words)
            words |= self._typed(op, dtype, x.dtype)
            if op == "quantize":
                words["again"] = x.is_scaled
            return self._add(op, operands, self._sharing(op, x, words))
        return False

    def add_block(self, nodes: Sequence[NodeSpec], x: Tensor) -> bool:
        """As much of it as fits the graph and the target."""
        names, before = {"x": x.name}, len(self.vertices)
        for node in nodes:
            try:
                if not node.is_op:
                    names[node.label] = self.source(node.op, node.shape, x, **node.words).name
                    continue
                if "y" in node.operands and "y" not in names:
                    names["y"] = self._second(x).name
                renamed = {y: names[label_of(y)] + y[1:] for y in node.read}
            except ValueError:
                break
            node = node.reading(renamed).but(shares=names.get(node.words.get("shares", "")))
            if not self._add(node.op, node.operands, dict(node.words)):
                break
            names[node.label] = next(reversed(self.vertices))
        return len(self.vertices) > before

    def add_twin(self) -> bool:
        """Of one of the latest ops."""
        pieces = [self.assembly.pieces[label] for label in self.vertices][-3:]
        if not (nodes := [x.node for x in pieces if x.node.read]):
            return False
        node = blocks.twin(self._draw.choice(nodes), self._draw)
        return self._add(node.op, node.operands, dict(node.words))

    def _add(self, op: str, operands: Sequence[str], words: Choices) -> bool:
        assembly, label = self.assembly, next(labels(self.assembly.pieces))
        try:
            piece = assembly.piece(NodeSpec(label, op, tuple(operands), words))
        except ValueError:
            return False
        largest = max(x.size for runs in piece.values.values() for x in runs)
        if largest > self._most_values or len(piece.results) > _MOST_RESULTS:
            return False
        vertices = {**self.vertices, label: Vertex.of(piece, assembly)}
        if not (is_lively(piece, assembly) and self._admits(piece, assembly, Outline(vertices))):
            return False
        assembly.add(piece)
        self.vertices = vertices
        self._read.update(piece.node.read)
        self.live += () if piece.is_constant else piece.results
        return True

    def _typed(self, op: str, dtype: DType, usual: DType) -> Choices:
        words: Choices = {} if dtype is usual else {"type": dtype}
        if OPS[op].weighted and dtype.per_channel and self._draw.fraction() < 0.5:
            words["per_channel"] = True
        return words

    def _operands(self, op: str, x: Tensor, words: Choices) -> list[str]:
        """Takes from the words those that the operands now tell."""
        kind, draw = OPS[op], self._draw
        if op in _JOINS:
            others = [self._part(x, op, words["axis"]) for _ in range(draw.choice((1, 1, 2)))]
            return draw.shuffled([x.name, *others])
        if issubclass(kind, VariadicSpec):
            words.update(count=draw.choice((2, 3, 4)), twice=False, broadcast=False)
            others = [self._second(x).name for _ in range(words["count"] - 1)]
            return draw.shuffled([x.name, *others])
        if op == "where":
            flags = [y for y in self.live if y.dtype is DType.BOOL and y.shape == x.shape]
            operands = [draw.choice(flags).name if flags else DRAWN, x.name]
            operands += [self._second(x).name] * (draw.fraction() < 0.6)
            if x.dtype is DType.BOOL:
                operands = [x.name]
        elif op in _WITH_A_SECOND_OF_ITS_SHAPE and draw.fraction() < 0.6:
            return [x.name, self._second(x).name]
        elif named(kind, Role.OPERAND)[:2] == ("a", "b") and (other := self._other(op, x, words)):
            is_swapped = issubclass(kind, BroadcastSpec) and draw.fraction() < 0.35
            operands = [other, x.name] if is_swapped else [x.name, other]
            for name in ("operands", "constant_b"):
                words.pop(name, None)
        else:
            if words.get("operands") in (Operands.CONSTANT_A, Operands.TWICE):
                del words["operands"]
            return [x.name]
        for name, operand in zip(named(kind, Role.OPERAND), operands, strict=False):
            if operand != DRAWN:
                words.pop(name, None)
        return operands

    def _other(self, op: str, x: Tensor, words: Choices) -> str | None:
        """A second operand from the graph, or a number. None leaves it to the op to draw one."""
        chance, is_elementwise = self._draw.fraction(), issubclass(OPS[op], BroadcastSpec)
        if chance < 0.15 and is_elementwise:
            return self._draw.choice(_NUMBERS)
        if chance < 0.25:
            return self._folded(words["b"], x).name
        if chance > 0.75:
            return None
        tensors = [y for y in (*self.live, *self._constants) if _is_alike(x, y)]
        if is_elementwise:
            fitting = [y for y in tensors if _broadcasts(x, y)]
        else:
            at = -1 if words.get("transpose_b") else -2
            fitting = [y for y in tensors if len(y.shape) > 1 and y.shape[at] == words["b"][at]]
        is_picked = len(fitting) > 1 or (fitting and chance < 0.35)
        return self._pick(fitting, x).name if is_picked else None

    def _folded(self, shape: Sizes, like: Tensor) -> Tensor:
        """A constant, or what an op or two make of one."""
        result = self.source(CONSTANT, shape, like)
        for _ in range(self._draw.choice((0, 1, 1, 2))):
            op = self._draw.choice(_FOLDED)
            operands = [result.name, *[self._draw.choice(_NUMBERS)] * (op in ("mul", "add"))]
            if result.shape and self._add(op, operands, {"axes": (0,)} if op == "reverse" else {}):
                result = self.assembly.tensors[next(reversed(self.vertices))]
        return result

    @property
    def _constants(self) -> list[Tensor]:
        return [x for x in self.assembly.tensors.values() if x in self.assembly.constants]

    def _second(self, x: Tensor) -> Tensor:
        """Of the same shape and type. It is a new input if the graph has none."""
        free = self.assembly.free_axes(x)
        alike = [
            y
            for y in self.live
            if y.shape == x.shape and _is_alike(x, y) and self.assembly.free_axes(y) == free
        ]
        if (len(alike) > 1 and self._draw.fraction() < 0.85) or "" in free.values():
            return self._pick(alike, x)
        return self.source(INPUT, tuple(free.get(n, size) for n, size in enumerate(x.shape)), x)

    def _part(self, x: Tensor, op: str, axis: int) -> str:
        """Another part of a concatenation, which may be longer or shorter than the first."""

        def rest(y: Tensor) -> tuple[int, ...]:
            return tuple(size for n, size in enumerate(y.shape) if n != axis % len(x.shape))

        fitting = [
            y
            for y in self.live
            if len(y.shape) == len(x.shape) and rest(y) == rest(x) and _is_alike(x, y)
        ]
        chance = self._draw.fraction()
        if chance < 0.1 and not self.assembly.free_axes(x):
            return self._folded(x.shape, x).name
        is_picked = op != "pack" and len(fitting) > 1 and chance < 0.7
        return (self._pick(fitting, x) if is_picked else self._second(x)).name

    def _pick(self, tensors: Sequence[Tensor], x: Tensor) -> Tensor:
        """Best of all is one that nothing reads yet, which joins two branches."""
        others = [y for y in tensors if y is not x]
        loose = [y for y in others if y.name not in self._read]
        chance = self._draw.fraction()
        return self._draw.choice(
            loose if loose and chance < 0.7 else others if others and chance < 0.9 else tensors
        )

    def _sharing(self, op: str, x: Tensor, words: Choices) -> Choices:
        """Now and then, those of an earlier op of its kind, with whose weights it would fit."""
        operand = named(OPS[op], Role.OPERAND)[:1]
        for label, piece in self.assembly.pieces.items() if OPS[op].weighted else ():
            first = piece.nodes[-1].inputs[0] if piece.node.op == op else None
            fits = first and first.shape[-1:] == x.shape[-1:] and _is_alike(first, x)
            if fits and self._draw.fraction() < 0.5:
                own = {key: y for key, y in piece.node.words.items() if key not in operand}
                return own | {"shares": label}
        return words


def _is_alike(x: Tensor, y: Tensor) -> bool:
    return x.dtype is y.dtype and x.is_scaled == y.is_scaled


def _broadcasts(x: Tensor, y: Tensor) -> bool:
    return all(a == b or 1 in (a, b) for a, b in zip(x.shape[::-1], y.shape[::-1], strict=False))
