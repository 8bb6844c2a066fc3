"""The exact outputs of a DPU subgraph, from its own graph or from the model's source."""

from __future__ import annotations

import contextlib
import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from npuvet.errors import NpuvetError
from npuvet.formats.compiled import Exact, NotExactError
from npuvet.formats.network import MalformedError
from npuvet.formats.xmodel import dpu_ops, source_ops
from npuvet.formats.xmodel.attributes import Attributes
from npuvet.formats.xmodel.evaluation import Evaluation
from npuvet.formats.xmodel.nodes import Node
from npuvet.formats.xmodel.parameters import LayoutError, Parameters
from npuvet.formats.xmodel.subgraphs import Subgraph
from npuvet.tensor import Array, DType, Quantization, Shape, Tensor

_EXPECT = "--expect with the outputs of a DPU that you trust"
_REFERENCE = "--reference with the uncompiled quantized .xmodel (often *_int.xmodel)"
_PASS_MARK = re.compile(r"\([^()]*\)")  # that a pass of the compiler adds to a name


def from_own_graph(subgraph: Subgraph) -> Exact:
    with _explained("it", f"Give {_REFERENCE}, or {_EXPECT}"):
        _require_ports(subgraph)
        parameters = Parameters(subgraph)
        meanings = {**dpu_ops.MEANINGS, "const-fix": lambda call: parameters.of(call.node)}
        given = {node: _port(node, node.shape) for node in subgraph.inputs}
        evaluation = Evaluation(given, subgraph.outputs, meanings)
    return Exact(_outputs(evaluation, subgraph), tuple(evaluation.unconfirmed))


def from_source(
    subgraph: Subgraph, graph: Attributes, source: Sequence[Node], content: bytes
) -> Exact:
    """The compiler keeps the names of the tensors at which it divides a model."""
    names = defaultdict(list)
    for node in source:
        for name in {node.edge.name, _PASS_MARK.sub("", node.edge.name)}:
            names[name].append(node)
    with _explained("it or its reference", f"Give {_EXPECT}"):
        _require_ports(subgraph)
        inputs, outputs = (
            [_counterpart(node, names) for node in nodes]
            for nodes in (subgraph.inputs, subgraph.outputs)
        )
        if len(set(inputs + outputs)) < len(inputs + outputs):
            raise _foreign("it has one tensor for two of the subgraph's")
        given = {x: _port(node, x.shape) for x, node in zip(inputs, subgraph.inputs, strict=True)}
        evaluation = Evaluation(given, outputs, source_ops.MEANINGS)
        for node, result in zip(subgraph.outputs, evaluation.results, strict=True):
            if not result.is_scaled or result.quantization.scales != node.edge.scales:
                raise _foreign(f"{node.edge.name[:80]!r} does not have fix point {node.fix_point}")
        _require_same_weights(subgraph, evaluation.constants)
        recorded = graph.texts("files_md5sum").values()
    unconfirmed = ["the compiler's reading of an uncompiled model", *evaluation.unconfirmed]
    if recorded and hashlib.md5(content, usedforsecurity=False).hexdigest() not in recorded:
        unconfirmed.append("a reference whose checksum is not one that the compiler recorded")
    return Exact(_outputs(evaluation, subgraph), tuple(unconfirmed))


@contextlib.contextmanager
def _explained(subject: str, cure: str) -> Iterator[None]:
    try:
        yield
    except MalformedError as error:
        raise NotExactError(
            f"{subject} is damaged, or from a release that npuvet does not know: {error}. {cure}"
        ) from None
    except NotExactError as error:
        raise NotExactError(f"{error}. {cure}") from None


def _require_ports(subgraph: Subgraph) -> None:
    if not subgraph.inputs or not subgraph.outputs:
        raise MalformedError("the subgraph has no inputs or no outputs")
    for node in (*subgraph.inputs, *subgraph.outputs):
        if node.edge.type != "int8" or node.fix_point is None:
            raise NotExactError(f"{node} gives {node.stored_type}, and not int8 with a fix point")


def _port(node: Node, shape: Shape) -> Tensor:
    return Tensor(node.edge.name, shape, DType.INT8, Quantization(node.edge.scales, 0))


def _outputs(
    evaluation: Evaluation, subgraph: Subgraph
) -> Callable[[Sequence[Array]], Sequence[Array]]:
    def outputs(inputs: Sequence[Array]) -> list[Array]:
        results = zip(evaluation(inputs), subgraph.outputs, strict=True)
        return [result.values.reshape(node.shape) for result, node in results]

    return outputs


def _counterpart(node: Node, names: Mapping[str, Sequence[Node]]) -> Node:
    name = node.edge.name
    found = names.get(name) or names.get(_PASS_MARK.sub("", name), ())
    found = [x for x in found if x.edge.name == name] or found
    if len(found) != 1:
        raise _foreign(f"it has no tensor {name[:80]!r}")
    (match,) = found
    ours, theirs = ([size for size in x.shape if size != 1] for x in (node, match))
    is_flattened = min(len(ours), len(theirs)) <= 1 and node.edge.size == match.edge.size
    if ours != theirs and not is_flattened:
        raise _foreign(f"{name[:80]!r} is {list(match.shape)} there, and {list(node.shape)} here")
    if match.kind == "fix" and source_ops.declared_fix_point(match) != node.fix_point:
        raise _foreign(f"{name[:80]!r} does not have fix point {node.fix_point}")
    return match


def _require_same_weights(subgraph: Subgraph, constants: Mapping[Node, Tensor]) -> None:
    """A network that was trained again has the same names, and would make a right DPU fail.

    Values are compared in any order, since the compiler may fold a transposition into them.
    """
    parameters = Parameters(subgraph)
    theirs = {node.edge.name: tensor for node, tensor in constants.items() if tensor.is_scaled}
    for node in subgraph.nodes:
        tensor = theirs.get(node.edge.name)
        if node.kind != "const-fix" or tensor is None or tensor.shape != node.shape:
            continue
        is_same = tensor.quantization.scales == node.edge.scales
        with contextlib.suppress(LayoutError):
            ours = parameters.of(node).values
            is_same = is_same and np.array_equal(_histogram(ours), _histogram(tensor.values))
        if not is_same:
            raise _foreign(f"the weights {node.edge.name[:80]!r} differ")


def _histogram(values: Array) -> Array:
    return np.bincount(values.ravel().view(np.uint8), minlength=256)


def _foreign(sign: str) -> NpuvetError:
    return NpuvetError(
        f"the reference is not this model's source: {sign}. "
        f"Give the very file that was compiled, or {_EXPECT}."
    )
