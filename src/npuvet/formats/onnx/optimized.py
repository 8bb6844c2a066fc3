"""Reads the graph that a runtime has made of a model, to tell what each of its kernels makes."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from google.protobuf.message import DecodeError

from npuvet.device.profile import Kernel
from npuvet.formats.onnx.library import messages

# A node that works in a layout of its own is named for the result that it stands in for.
_IN_BLOCKS = re.compile(r"(_bn|_mul)?_nchwc(_token_\d+)?$")


def with_results(kernels: Sequence[Kernel], graph: bytes) -> Iterator[Kernel]:
    """A node that has no name goes by its place among those of its kind."""
    try:
        nodes = messages.ModelProto.FromString(graph).graph.node
    except DecodeError:
        nodes = []
    counts = Counter(node.name for node in nodes)
    named = {node.name: node for node in nodes if counts[node.name] == 1}
    nameless = defaultdict(list)
    for node in reversed([node for node in nodes if not node.name]):
        nameless[node.op_type].append(node)
    for kernel in kernels:
        node = named.get(kernel.name) or (nameless[kernel.kind] or [None]).pop()
        names = [*kernel.names, _IN_BLOCKS.sub("", kernel.name), *(node.output if node else ())]
        yield replace(kernel, names=names)
