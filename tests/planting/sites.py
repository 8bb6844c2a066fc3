"""The ops of a model in which a fault can be planted, and the conditions under which it acts."""

from dataclasses import dataclass

from npuvet.formats.network import Edge, Network, Operation
from npuvet.formats.steps import Plan

MODES = ("always", "with the op before", "with the op after", "among other ops", "in a pattern")
# As exporters spell them out. Each op reads the one before it.
PATTERNS = {
    "GELU": ("Div", "Erf", "Add", "Mul", "Mul"),
    "norm": ("ReduceMean", "Sub", "Pow", "ReduceMean", "Add", "Sqrt", "Div", "Mul", "Add"),
    "attention": ("MatMul", "Div", "Add", "Softmax", "MatMul"),
}
_RESHAPES = {"EXPAND_DIMS", "FLATTEN", "IDENTITY", "RESHAPE", "SQUEEZE", "UNSQUEEZE"}


@dataclass(frozen=True)
class Outline:
    """Of a model that is sent to a device: the tensors that its ops make, and its outputs."""

    made: frozenset[str]
    outputs: frozenset[str]


@dataclass(frozen=True)
class Trigger:
    """What a model must have, beside the op itself, for a fault to act."""

    mode: str
    label: str
    all_of: frozenset[str] = frozenset()
    two_of: frozenset[str] | None = None
    inner: frozenset[str] = frozenset()
    """The tensors that fusion does away with. A compiler cannot fuse where one is an output."""

    def holds(self, outline):
        is_among = self.two_of is None or len(self.two_of & outline.made) > 1
        return is_among and self.all_of <= outline.made and self.inner.isdisjoint(outline.outputs)


ALWAYS = Trigger(MODES[0], MODES[0])


@dataclass(frozen=True, eq=False)
class Site:
    network: Network
    operation: Operation
    triggers: tuple[Trigger, ...]

    @property
    def kind(self):
        return self.operation.kind

    @property
    def result(self) -> Edge:
        """Its name finds the op again in any cut of the model."""
        return self.operation.outputs[0]

    def operand(self, place):
        inputs = self.operation.inputs
        return inputs[place] if place < len(inputs) else None

    def constant(self, place):
        edge = self.operand(place)
        return self.network.constant(edge) if edge and edge.is_constant else None


def sites(network):
    """Each op that computes or moves data. The network must know the shapes of its tensors."""
    plan = Plan(network)
    data = [
        operation
        for operation in network.operations
        if operation.outputs and not plan.is_constant(operation.outputs[0])
        if operation.outputs[0].type not in ("int64", "bool")
    ]
    makers = {edge: operation for operation in data for edge in operation.outputs}
    readers = {}
    for operation in data:
        for edge in set(operation.inputs) & makers.keys():
            readers.setdefault(makers[edge], {})[operation] = None

    def fused(mode, label, operations):
        inner = (
            operation.outputs[0].name
            for operation in operations
            if operation in readers and readers[operation].keys() <= set(operations)
            if operation.outputs[0] not in network.outputs
        )
        return Trigger(mode, label, _names(operations), inner=frozenset(inner))

    among = Trigger(MODES[3], MODES[3], two_of=_names(data))
    triggers = {operation: [ALWAYS, among] for operation in data}
    for first, later in readers.items():
        for second in later:
            triggers[second].append(fused(MODES[1], f"after {_title(first)}", (first, second)))
            triggers[first].append(fused(MODES[2], f"before {_title(second)}", (first, second)))
    for name, kinds in PATTERNS.items():
        for chain in filter(None, (_chain(first, kinds, readers) for first in data)):
            for operation in chain:
                triggers[operation].append(fused(MODES[4], f"in a whole {name}", chain))
    return [
        Site(network, operation, tuple(triggers[operation]))
        for operation in data
        if operation.kind.upper() not in _RESHAPES and operation.outputs[0].size
    ]


def _chain(first, kinds, readers):
    if first.kind != kinds[0]:
        return None
    if len(kinds) == 1:
        return (first,)
    rests = (_chain(each, kinds[1:], readers) for each in readers.get(first, ()))
    rest = next(filter(None, rests), None)
    return rest and (first, *rest)


def _names(operations):
    return frozenset(operation.outputs[0].name for operation in operations)


def _title(operation):
    return f"op {operation.index} ({operation.kind})"
