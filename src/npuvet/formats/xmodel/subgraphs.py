"""The subgraphs into which the compiler has divided a model, one for each turn of a device."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from npuvet.formats.network import MalformedError, require_count
from npuvet.formats.xmodel.attributes import Attributes
from npuvet.formats.xmodel.nodes import Node
from npuvet.formats.xmodel.schema import text

_MOST_UINT64 = 2**64 - 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Subgraph:
    name: str
    device: str
    """USER, CPU or DPU. Empty if no compiler has placed it."""
    nodes: Sequence[Node]
    inputs: Sequence[Node]
    outputs: Sequence[Node]
    """Both are sorted by their tensors' names, as a runner has them."""
    dpu_name: str | None
    fingerprint: int | None
    workload: int | None
    """Operations, as the compiler counts them: two for a multiply-accumulate."""
    attributes: Attributes


def subgraphs_of(root: Any, nodes: Mapping[bytes, Node]) -> list[Subgraph]:
    """The root's children, in the order of XIR's own topological sort."""
    require_count(len(root.children), "subgraphs")
    children = {child.name: child for child in root.children}
    if len(children) < len(root.children):
        raise MalformedError("two of its subgraphs have the same name")
    if not children:
        return []
    owners = _owners(children, nodes)
    members, inputs, readers = defaultdict(list), defaultdict(list), defaultdict(list)
    used, exported = set(), set()
    for node in nodes.values():
        members[owners[node]].append(node)
        used.update(node.producers)
        for producer in (x for x in node.producers if owners[x] != owners[node]):
            inputs[owners[node]].append(producer)
            readers[owners[producer]].append(node)
            exported.add(producer)
    successors = defaultdict(list)
    for name in sorted(children):
        for producer in sorted(inputs[name], key=lambda node: node.name):
            successors[owners[producer]].append(name)
        successors[name] += [owners[x] for x in sorted(readers[name], key=lambda node: node.name)]
    return [
        _subgraph(
            children[name],
            members[name],
            inputs[name],
            [node for node in members[name] if node in exported or node not in used],
        )
        for name in _topological(sorted(children), successors)
    ]


def _owners(children: Mapping[bytes, Any], nodes: Mapping[bytes, Node]) -> dict[Node, bytes]:
    owners: dict[Node, bytes] = {}
    for name, child in children.items():
        for op in _op_names(child):
            if op not in nodes or owners.setdefault(nodes[op], name) != name:
                raise MalformedError(
                    f"subgraph {text(name)[:80]!r} has op {text(op)[:80]!r}, "
                    "which is missing or is another's"
                )
    for node in nodes.values():
        if node not in owners:
            raise MalformedError(f"{node} is in no subgraph")
    return owners


def _op_names(subgraph: Any) -> Iterator[bytes]:
    """protobuf refuses a file that nests deeper than 100."""
    yield from subgraph.ops
    for child in subgraph.children:
        yield from _op_names(child)


def _topological(names: Sequence[bytes], successors: Mapping[bytes, list[bytes]]) -> list[bytes]:
    """The reverse of the order in which a depth-first search leaves them.

    Any other valid order would give an index another meaning than it has for VART.
    """
    left: dict[bytes, None] = {}
    entered = set()
    stack: list[tuple[bytes | None, Iterator[bytes]]] = [(None, iter(names))]
    while stack:
        name, pending = stack[-1]
        successor = next((x for x in pending if x not in left), None)
        if successor is None:
            stack.pop()
            if name is not None:
                left[name] = None
        elif successor in entered:
            raise MalformedError("its subgraphs form a cycle")
        else:
            entered.add(successor)
            stack.append((successor, iter(successors[successor])))
    return list(reversed(left))


def _subgraph(
    stored: Any, nodes: Sequence[Node], inputs: Iterable[Node], outputs: Iterable[Node]
) -> Subgraph:
    name = text(stored.name)
    attributes = Attributes(stored.attributes, f"subgraph {name[:80]!r}")

    def count(key: str) -> int | None:
        return attributes.integer(key, 0, _MOST_UINT64) if key in attributes else None

    return Subgraph(
        name=name,
        device=attributes.text("device", ""),
        nodes=nodes,
        inputs=by_tensor_name(inputs),
        outputs=by_tensor_name(outputs),
        dpu_name=attributes.text("dpu_name", "") or None,
        fingerprint=count("dpu_fingerprint"),
        workload=count("workload"),
        attributes=attributes,
    )


def by_tensor_name(nodes: Iterable[Node]) -> list[Node]:
    return sorted(dict.fromkeys(nodes), key=lambda node: node.edge.name)
