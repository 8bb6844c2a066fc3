"""Divides a model into steps, the smallest parts that can be run and judged on their own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from npuvet.formats import kinds
from npuvet.formats.content import Content
from npuvet.formats.network import Cut, Edge, Form, Group, Network, Operation
from npuvet.tensor import Array

LONGEST_SHAPE = 64  # values; a larger tensor is no list of sizes
# Past this, constants that ops compute are weights, and the allowance of a sum covers them.
_MOST_FOLDED = 1 << 16


@dataclass(frozen=True, eq=False)
class Step:
    """Mostly one op. In ONNX's QDQ form, also the conversions and the activation around it."""

    operation: Operation
    """The one that it is named for."""
    operations: tuple[Operation, ...]
    inputs: tuple[Edge, ...]
    """What it reads that depends on the model's inputs."""
    outputs: tuple[Edge, ...]
    is_constant: bool = False
    """Whether it is arithmetic on constants, which a compiler folds in a way of its own."""
    is_shape: bool = False
    """Whether it only computes sizes."""

    @property
    def family(self) -> str:
        return kinds.family(self.operation)

    @property
    def computes(self) -> bool:
        """Whether its results depend on the values of the model's inputs."""
        return not (self.is_shape or self.is_constant)

    @property
    def is_conversion(self) -> bool:
        return "QUANTIZE" in self.family or self.family == "CAST"

    @property
    def is_random(self) -> bool:
        return any(operation.is_random for operation in self.operations)


@dataclass(frozen=True)
class Part:
    """Steps as a model of their own."""

    content: Content
    inputs: Sequence[Edge]


class Plan:
    """An op that only unpacks constants, such as weights, is no step. It goes into every part that
    needs its result, so that a device sees what it would in the whole model."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._makers: dict[Edge, Operation] = {}  # of the constants that ops make
        self._turns = {operation: turn for turn, operation in enumerate(network.operations)}
        self._setup = [op for op in network.operations if not op.inputs and not op.outputs]
        live = []
        for operation in network.operations:
            if self._is_foldable(operation):
                self._makers.update(dict.fromkeys(operation.outputs, operation))
            elif operation.inputs or operation.outputs:
                live.append(operation)
        self._readers: dict[Edge | None, list[Operation]] = {}
        for operation in live:
            for edge in operation.inputs:
                self._readers.setdefault(edge, []).append(operation)
        groups = network.grouped(live, self._readers)
        self.producers: dict[Edge, Step] = {}
        self.steps = [self._step(*group) for group in self._joined(groups)]

    def is_constant(self, edge: Edge) -> bool:
        return edge.is_constant or edge in self._makers

    def maker(self, edge: Edge) -> Step:
        """The step that would make a constant which the file does not hold as it is."""
        operation = self._makers[edge]
        return Step(operation, (operation,), (), operation.outputs)

    def sources(self, step: Step) -> list[Edge]:
        """The constants of the file that go into a step."""
        read = (edge for op in self.with_makers(step.operations) for edge in op.inputs)
        return [edge for edge in read if edge and edge.is_constant]

    def weights(self, step: Step) -> list[Edge]:
        """The matrices and kernels by which it multiplies."""
        if step.family in kinds.BY_ELEMENT or step.family.startswith(("SCATTER", "DEQUANTIZE")):
            return []
        return [x for x in self.sources(step) if sum(size > 1 for size in x.shape or ()) > 1]

    def may_be_hybrid(self, step: Step) -> bool:
        """Whether it multiplies floats by weights that the file holds as short integers."""
        has_floats = any("float" in edge.type or not edge.type for edge in step.inputs)
        types = (edge.type for edge in self.weights(step))
        return has_floats and any("int" in x and x not in ("int32", "int64") for x in types)

    def step_size(self, edge: Edge) -> float:
        """The scale of the quantized tensor of which a float one is only a copy, or else 0.

        It is 1 for the integers of a quantizer that finds its own scale.
        """
        step = self.producers.get(edge)
        if step and step.family == "DYNAMICQUANTIZELINEAR":
            return float("int" in edge.type)
        if step and "DEQUANTIZE" in step.family:
            return max((scale for x in step.inputs for scale in x.scales), default=0)
        return 0

    def part(
        self,
        steps: Sequence[Step],
        outputs: Sequence[Edge],
        forms: Mapping[Edge, Form],
        fixed: Mapping[Edge, Array] | None = None,
        seed: int | None = None,
    ) -> Part:
        fixed = fixed or {}
        made = {edge for step in steps for edge in step.outputs}
        read = dict.fromkeys(edge for step in steps for edge in step.inputs)
        inputs = [edge for edge in read if edge not in made and edge not in fixed]
        operations = self.with_makers(op for step in steps for op in step.operations)
        if any(map(self.network.may_need_setup, operations)):
            operations = self.with_makers([*self._setup, *operations])
        cut = Cut(
            operations=operations,
            inputs=inputs,
            outputs=outputs,
            forms=forms,
            fixed=fixed,
            seed=seed,
        )
        return Part(self.network.cut(cut), inputs)

    def _is_foldable(self, operation: Operation) -> bool:
        outputs = operation.outputs
        return (
            bool(outputs)
            and not operation.is_random
            and not _rounds(operation)
            and all(edge is None or self.is_constant(edge) for edge in operation.inputs)
            and all(
                edge.type != "resource" and edge not in self.network.outputs for edge in outputs
            )
        )

    def with_makers(self, operations: Iterable[Operation]) -> list[Operation]:
        """And the ops that make the constants which they read."""
        pending, found = list(operations), set()
        while pending:
            if (operation := pending.pop()) not in found:
                found.add(operation)
                read = (edge for edge in operation.inputs if edge and not edge.is_constant)
                pending += [self._makers[edge] for edge in read if edge in self._makers]
        return sorted(found, key=self._turns.__getitem__)

    def _joined(self, groups: Iterable[Group]) -> Iterator[Group]:
        """No cut can go through a tensor that is not an array, such as a list or a variable."""
        members: list[Operation] = []
        first, last_reader = None, -1
        for named, operations in groups:
            first = first or named
            members += operations
            for edge in (x for op in operations for x in op.outputs if not x.is_plain):
                turns = (self._turns[op] for op in self._readers.get(edge, ()))
                last_reader = max([last_reader, *turns])
            if max(self._turns[op] for op in operations) >= last_reader:
                yield first, members
                first, members = None, []

    def _step(self, named: Operation, operations: Sequence[Operation]) -> Step:
        inside = dict.fromkeys(operations)
        made = [edge for operation in inside for edge in operation.outputs]
        read = dict.fromkeys(edge for operation in inside for edge in operation.inputs)
        inputs = [edge for edge in read if edge and not self.is_constant(edge) and edge not in made]
        if len(inside) > 1:
            late = [op for op in inside if self._turns[op] >= self._turns[named]]
            made = [
                edge
                for edge in (edge for operation in late for edge in operation.outputs)
                if edge in self.network.outputs
                or edge not in read
                or not all(reader in inside for reader in self._readers[edge])
            ]
        outputs = tuple(x for x in made if x.is_plain)
        sources = [self.producers.get(edge) for edge in inputs]
        is_inner = bool(outputs) and not any(
            op.is_random or edge in self.network.outputs for op in inside for edge in op.outputs
        )
        is_constant = is_inner and all(step and step.is_constant for step in sources)
        is_shape = is_inner and len(inside) == 1 and _gives_sizes(named, sources)
        step = Step(named, tuple(inside), tuple(inputs), outputs, is_constant, is_shape)
        self.producers.update(dict.fromkeys(outputs, step))
        return step


def _rounds(operation: Operation) -> bool:
    """Whether it is float arithmetic, of which no one result is the right one."""
    return (
        kinds.family(operation) not in kinds.UNPACKS | kinds.EXACT
        and any("float" in edge.type for edge in operation.outputs)
        and all(edge.is_plain for edge in operation.outputs)
        and all(
            x.is_plain and x.size <= _MOST_FOLDED
            for x in (*operation.inputs, *operation.outputs)
            if x
        )
    )


def _gives_sizes(operation: Operation, sources: Sequence[Step | None]) -> bool:
    family = kinds.family(operation)
    if family in kinds.READS_SHAPE:
        return True
    return (
        family not in kinds.GROWS
        and not operation.has_body
        and bool(sources)
        and all(step and step.is_shape for step in sources)
        and all(x.size <= LONGEST_SHAPE for x in operation.inputs if x and x.is_constant)
        and all(edge.type in ("int32", "int64", "bool", "") for edge in operation.outputs)
        and all(edge.type or family in kinds.MOVES for edge in operation.outputs)
    )
