"""Carries values through the ops of an .xmodel, by a table that gives each kind its meaning."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from npuvet.formats.compiled import NotExactError
from npuvet.formats.network import MalformedError
from npuvet.formats.xmodel.attributes import Attributes
from npuvet.formats.xmodel.nodes import Node
from npuvet.graph import Op
from npuvet.tensor import Array, Shape, Tensor

# Each is held in float64. A DPU's own memory has room for far fewer.
MOST_VALUES = 1 << 28
MOST_TERMS = 1 << 40  # of one op's sums
# Other arguments give sizes, which the tensor that an op makes tells as well.
_OPERANDS = ("input", "weights", "bias")


@dataclass(frozen=True)
class Call:
    """An op with the values of its operands."""

    node: Node
    values: Mapping[Node, Tensor]
    unconfirmed: dict[str, None]

    @property
    def attributes(self) -> Attributes:
        return self.node.attributes

    def operands(self, argument: str, least: int, most: float = math.inf) -> list[Tensor]:
        nodes = self.node.arguments.get(argument, ())
        if not least <= len(nodes) <= most:
            raise self.malformed(f"has {len(nodes)} operands as its {argument}")
        return [self.values[node] for node in nodes]

    def operand(self, argument: str = "input", rank: int | None = None) -> Tensor:
        (tensor,) = self.operands(argument, 1, 1)
        if rank not in (None, len(tensor.shape)):
            raise self.malformed(f"needs {rank} axes in its {argument}")
        return tensor

    def note(self, arithmetic: str, is_used: object = True) -> None:
        """Records arithmetic that no output of the vendor's has confirmed."""
        if is_used:
            self.unconfirmed[arithmetic] = None

    def exact(self, op: Op, operands: Sequence[Tensor]) -> Array:
        """The real result of one of npuvet's ops, which must have the shape in the file."""
        shapes = [tensor.shape for tensor in operands]
        self.require_shape(op.shapes(shapes)[0])
        if (terms := op.terms(shapes) * self.node.edge.size) > MOST_TERMS:
            raise self.unknown(f"adds {terms:,} terms, and the limit is {MOST_TERMS:,}")
        return op.exact(operands)[0]

    def require_shape(self, shape: Shape) -> None:
        if shape != self.node.shape:
            raise self.malformed(f"gives {list(shape)}, and not its {list(self.node.shape)}")

    def malformed(self, problem: str) -> MalformedError:
        return MalformedError(f"{self.node} {problem}")

    def unknown(self, what: str) -> NotExactError:
        return NotExactError(f"{self.node} {what}")


Meaning = Callable[[Call], Tensor]


class Evaluation:
    """Making one runs it once, so that whatever cannot be computed is known at once."""

    def __init__(
        self, given: Mapping[Node, Tensor], outputs: Sequence[Node], meanings: Mapping[str, Meaning]
    ) -> None:
        self._given, self._outputs, self._meanings = given, outputs, meanings
        self._steps = _steps(given, outputs)
        for node in self._steps:
            if node.kind not in meanings:
                raise NotExactError(f"npuvet does not know the DPU's arithmetic for {node}")
        for node in (*given, *self._steps):
            require_size(node, node.edge.size)
        self._last_use = {x: node for node in self._steps for x in _operands(node)}
        self.constants: dict[Node, Tensor] = {}
        self.unconfirmed: dict[str, None] = {}
        zeros = [np.zeros(x.shape, x.dtype.numpy) for x in given.values()]
        try:
            self.results = self(zeros)
        except ValueError as error:  # from NumPy or a window, of sizes that do not go together
            raise MalformedError(f"the sizes of its ops do not fit: {error}") from None

    def __call__(self, inputs: Sequence[Array]) -> list[Tensor]:
        values = dict(self.constants)
        for (node, tensor), data in zip(self._given.items(), inputs, strict=True):
            values[node] = tensor.holding(data.reshape(tensor.shape))
        for node in self._steps:
            if node in values:
                continue
            call = Call(node, values, self.unconfirmed)
            values[node] = self._meanings[node.kind](call)
            call.require_shape(values[node].shape)
            if all(x in self.constants for x in _operands(node)):
                self.constants[node] = values[node]
            for x in _operands(node):
                if self._last_use[x] is node and x not in self._outputs:
                    values.pop(x, None)
        return [values[node] for node in self._outputs]


def require_size(node: Node, count: int) -> None:
    if not 0 < count <= MOST_VALUES:
        raise NotExactError(f"{node} has {count:,} values, and may have 1 to {MOST_VALUES:,}")


def _operands(node: Node) -> list[Node]:
    return [x for argument in _OPERANDS for x in node.arguments.get(argument, ())]


def _steps(given: Collection[Node], outputs: Sequence[Node]) -> list[Node]:
    """The ops between those two, each after its operands."""
    steps: dict[Node, None] = {}
    stack = [(node, False) for node in outputs]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            steps[node] = None
        elif node not in steps and node not in given:
            stack += [(node, True), *((x, False) for x in _operands(node))]
    return list(steps)
