"""Reads an .xmodel: the whole file, and each DPU subgraph as a model of its own."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from npuvet.errors import NpuvetError
from npuvet.formats.compiled import Compiled, Exact, NotExactError
from npuvet.formats.content import as_bytes
from npuvet.formats.network import MalformedError
from npuvet.formats.xmodel import FORMAT, schema
from npuvet.formats.xmodel.attributes import Attributes
from npuvet.formats.xmodel.nodes import CONSTANTS, INPUTS, Node, nodes_of
from npuvet.formats.xmodel.subgraphs import Subgraph, by_tensor_name, subgraphs_of

_MOST_LISTED = 20
# VART loads whichever library the file names. These answer with no DPU, and a path is any code.
_NO_DEVICE = re.compile(r"/|-(cpu|sim|dummy)-runner")


def read(content: bytes, folder: Path) -> Compiled:
    return XModel(content)


class _Ops(Compiled):
    """What a file and a part of it have in common."""

    format = FORMAT
    sources = "the quantized .xmodel that it was compiled from, often named *_int.xmodel"

    def __init__(self, content: bytes, nodes: Sequence[Node], shown: Sequence[Subgraph]) -> None:
        self._content, self.nodes, self._shown = content, nodes, shown
        self.ops = dict(Counter(node.kind for node in nodes).most_common())
        self.macs = sum(map(_macs, nodes))
        self.parameter_bytes = sum(node.edge.bytes for node in nodes if node.kind in CONSTANTS)
        self.indices: Mapping[Subgraph, int] = {}

    def facts(self) -> Mapping[str, Any]:
        return {
            "compiled": not self.is_source,
            "subgraphs": [_facts(each, self.indices.get(each)) for each in self._shown],
        }

    def rows(self) -> Sequence[tuple[str, str]]:
        if self.is_source:
            return [("subgraphs", "none, since it is not compiled. It can serve as a --reference")]
        return [row for each in self._shown for row in _rows(each, self.indices.get(each))]


class XModel(_Ops):
    def __init__(self, content: bytes) -> None:
        graph = schema.parse(content)
        nodes = nodes_of(graph.ops)
        if not graph.HasField("root"):
            raise MalformedError("it has no root subgraph, so it is cut short or damaged")
        subgraphs = subgraphs_of(graph.root, nodes)
        self.is_source = not any(subgraph.device for subgraph in subgraphs)
        super().__init__(content, list(nodes.values()), [] if self.is_source else subgraphs)
        self.attributes = Attributes(graph.attributes, "the graph")
        dpus = (subgraph for subgraph in subgraphs if subgraph.device == "DPU")
        self.indices = {subgraph: index for index, subgraph in enumerate(dpus)}
        self._runners = {x: x.attributes.texts("runner").get("run", "") for x in self.indices}
        used = {producer for node in self.nodes for producer in node.producers}
        ends = (node for node in self.nodes if node not in used and node.kind not in CONSTANTS)
        self.inputs = [x.edge for x in by_tensor_name(x for x in self.nodes if x.kind in INPUTS)]
        self.outputs = [node.edge for node in by_tensor_name(ends)]

    def parts(self, options: Mapping[str, str]) -> Sequence[Compiled]:
        if self.is_source:
            raise NpuvetError(
                "this .xmodel is not compiled, so no DPU can run it. "
                "Compile it with vai_c_xir, and give this one to --reference."
            )
        if not self.indices:
            raise NpuvetError("the compiler has left no subgraph of this .xmodel to a DPU.")
        chosen = [self._chosen(options["subgraph"])] if "subgraph" in options else self.indices
        for subgraph in chosen:
            if _NO_DEVICE.search(library := self._runners[subgraph]):
                raise NpuvetError(
                    f"subgraph {subgraph.name[:80]!r} would have VART load {library[:80]!r}, "
                    "which is not its DPU runner. Compile the model again."
                )
        return [Part(self, subgraph) for subgraph in chosen]

    def exact(self, source: Compiled | None) -> Exact:
        raise NotExactError("only a DPU subgraph of it has an exact answer")

    def _chosen(self, wanted: str) -> Subgraph:
        dpus = list(self.indices)
        for subgraph in dpus:
            if subgraph.name == wanted:
                return subgraph
        # A CPU subgraph's name may also end in a number, and must not pick another.
        is_known = any(subgraph.name == wanted for subgraph in self._shown)
        match = re.fullmatch(r"(?:.*_)?([0-9]{1,9})", wanted)
        if match and not is_known and int(match[1]) < len(dpus):
            return dpus[int(match[1])]
        listed = "".join(f"\n  {n}  {_shown(x.name)}" for n, x in enumerate(dpus[:_MOST_LISTED]))
        more = f"\n  and so on, up to {len(dpus) - 1}" * (len(dpus) > _MOST_LISTED)
        raise NpuvetError(
            f"the model has no DPU subgraph {wanted!r}. Choose by index or name:{listed}{more}"
        )


class Part(_Ops):
    """A DPU subgraph."""

    def __init__(self, whole: XModel, subgraph: Subgraph) -> None:
        super().__init__(as_bytes(whole.content), subgraph.nodes, [subgraph])
        self._whole, self._subgraph, self.indices = whole, subgraph, whole.indices
        self.label = _shown(subgraph.name)
        self.inputs = [node.edge for node in subgraph.inputs]
        self.outputs = [node.edge for node in subgraph.outputs]

    def target_options(self) -> Mapping[str, str]:
        """By name, unless `--target` has no way to spell it."""
        name = self._subgraph.name
        is_plain = name.isprintable() and re.fullmatch(r"[^,\s\ufffd]+", name)
        return {"subgraph": name if is_plain else str(self.indices[self._subgraph])}

    def exact(self, source: Compiled | None) -> Exact:
        from npuvet.formats.xmodel import reference  # with all ops, which `inspect` can do without

        if source is None:
            return reference.from_own_graph(self._subgraph)
        if not isinstance(source, XModel) or not source.is_source:
            raise NpuvetError(f"the reference must be {self.sources}.")
        return reference.from_source(
            self._subgraph, self._whole.attributes, source.nodes, as_bytes(source.content)
        )


def _macs(node: Node) -> int:
    """Of convolutions and matrix products."""
    operands = [*node.arguments.get("input", ()), *node.arguments.get("weights", ())]
    if len(operands) != 2 or not all(x.edge.size and x.shape for x in (node, *operands)):
        return 0
    x, weights = operands
    if node.kind == "matmul":
        return x.edge.size * node.shape[-1]
    if "conv" not in node.kind:
        return 0
    places = math.prod((x if node.kind.startswith("transposed") else node).shape[:-1])
    return places * weights.edge.size


def _facts(subgraph: Subgraph, index: int | None) -> dict[str, Any]:
    def tensors(nodes: Sequence[Node]) -> list[dict[str, Any]]:
        return [
            {"name": x.edge.name, "shape": [*x.shape], "dtype": x.stored_type}
            | {"fix_point": x.fix_point}
            for x in nodes
        ]

    facts = {
        "name": subgraph.name,
        "device": subgraph.device,
        "index": index,
        "inputs": tensors(subgraph.inputs),
        "outputs": tensors(subgraph.outputs),
        "workload": subgraph.workload,
    }
    dpu = {"dpu_name": subgraph.dpu_name, "dpu_fingerprint": subgraph.fingerprint}
    return facts if index is None else facts | dpu


def _rows(subgraph: Subgraph, index: int | None) -> Iterator[tuple[str, str]]:
    name, device = _shown(subgraph.name), _shown(subgraph.device) or "no device"
    if index is None:
        yield "subgraph", f"{name}  {device}"
        return
    yield "subgraph", f"{name}  {device}, subgraph={index}"
    told = [_shown(subgraph.dpu_name or "an unnamed DPU")]
    if subgraph.fingerprint is not None:
        told.append(f"fingerprint {subgraph.fingerprint:#x}")
    if subgraph.workload is not None:
        told.append(f"workload {subgraph.workload:,}")
    yield "", f"  {', '.join(told)}"
    for role, nodes in (("in ", subgraph.inputs), ("out", subgraph.outputs)):
        for x in nodes:
            fix_point = "" if x.fix_point is None else f"  fix point {x.fix_point}"
            yield "", f"  {role} {_shown(x.edge.name)}  {x.edge.describe()}{fix_point}"


def _shown(name: str) -> str:
    return name if name.isprintable() else ascii(name)
