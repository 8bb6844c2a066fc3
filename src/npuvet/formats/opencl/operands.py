"""Gathers the memory that a plan's launches share."""

from __future__ import annotations

import math
from typing import Any

from npuvet.device.opencl.plan import Argument, Operand, Plan, Stage
from npuvet.formats.model import InexpressibleError, Model
from npuvet.graph import Graph
from npuvet.ops.dot_product import DotProduct
from npuvet.precision import Precision
from npuvet.tensor import Array, Tensor


class Operands:
    """For a graph of one op."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._constants: dict[Tensor, Array] = {}
        self.listed: list[Operand] = []

    def tensor(
        self, name: str, tensor: Tensor, *, becomes: Tensor | None = None, **how: Any
    ) -> Argument:
        """An input, a constant or an output. One that `becomes` an output is changed in place."""
        graph, source = self._graph, None
        if tensor.dtype.bits == 4:
            raise InexpressibleError("OpenCL has no type of 4 bits")
        if tensor in graph.inputs:
            source = graph.inputs.index(tensor)
        elif tensor not in graph.outputs:
            self._constants[tensor] = tensor.values
            source = len(graph.inputs) + list(self._constants).index(tensor)
        output = becomes or tensor
        result = graph.outputs.index(output) if output in graph.outputs else None
        return self.add(Operand(name, tensor.shape, tensor.dtype.value, source, result, **how))

    def add(self, operand: Operand) -> Argument:
        """Operands that are alike in all are one."""
        if operand not in self.listed:
            self.listed.append(operand)
        return Argument("operand", self.listed.index(operand))

    def model(
        self, source: str, stages: list[Stage], precision: Precision, spec: str = ""
    ) -> Model:
        (node,) = self._graph.nodes
        terms = node.op.terms([x.shape for x in node.inputs])
        products = terms * sum(math.prod(x.shape) for x in node.outputs)
        plan = Plan(
            source,
            stages,
            self.listed,
            list(self._constants.values()),
            work=max(products, *(math.prod(x.shape) for x in node.inputs)),
            flops=2 * products if isinstance(node.op, DotProduct) else 0,
            precision=precision.value,
            spec=spec,
        )
        return Model(plan.encode())
