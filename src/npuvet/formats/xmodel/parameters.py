"""Finds the weights of a compiled subgraph, where their layout is known."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict

import numpy as np

from npuvet.formats.compiled import NotExactError
from npuvet.formats.content import MOST_MODEL_BYTES
from npuvet.formats.network import MalformedError
from npuvet.formats.xmodel.fixed_point import stored
from npuvet.formats.xmodel.nodes import Node
from npuvet.formats.xmodel.subgraphs import Subgraph
from npuvet.tensor import Tensor

_FLAT_FAMILY = "DPUCZDX8G"
_MOST_REGISTER = 255


class LayoutError(NotExactError):
    """The compiler has arranged a constant in a way that npuvet does not know."""


class Parameters:
    """The compiler moves a constant's bytes into a register's image, in the order of the DPU.

    That is the tensor's own order for the plain convolutions of one family. No more is known.
    """

    def __init__(self, subgraph: Subgraph) -> None:
        self._dpu = subgraph.dpu_name or "an unnamed DPU"
        self._registers = subgraph.attributes.blobs("reg_id_to_parameter_value")
        self._readers = defaultdict(list)
        for node in subgraph.nodes:
            for argument, producers in node.arguments.items():
                for producer in producers:
                    self._readers[producer].append((node, argument))

    def of(self, node: Node) -> Tensor:
        if node.edge.type != "int8" or node.fix_point is None:
            raise LayoutError(f"{node} holds {node.stored_type}, and not int8 with a fix point")
        data, size = node.attributes.data("data"), node.edge.size
        if not data:
            self._require_flat(node)
            register = node.tensor_attributes.integer("reg_id", 0, _MOST_REGISTER)
            address = node.tensor_attributes.integer("ddr_addr", 0, MOST_MODEL_BYTES)
            data = self._registers.get(f"REG_{register}", b"")[address : address + size]
        if len(data) != size:
            raise MalformedError(f"{node} needs {size:,} bytes, and the file has {len(data):,}")
        return stored(np.frombuffer(data, np.int8).reshape(node.shape), node.fix_point)

    def _require_flat(self, node: Node) -> None:
        if self._dpu.partition("_")[0] != _FLAT_FAMILY:
            raise LayoutError(f"npuvet does not know the layout of weights for {self._dpu[:80]!r}")
        for reader, argument in self._readers[node]:
            if (
                reader.kind != "conv2d-fix"
                or argument not in ("weights", "bias")
                or reader.attributes.integer("group", 1, MOST_MODEL_BYTES, 1) > 1
            ):
                raise LayoutError(f"npuvet does not know the layout of the weights of {reader}")
        strides = node.tensor_attributes.integers("stride", None, 0, MOST_MODEL_BYTES, 0)
        flat = (math.prod(node.shape[axis + 1 :]) for axis in range(len(node.shape)))
        if strides and any(a != b for a, b in itertools.zip_longest(strides, flat)):
            raise LayoutError(f"npuvet does not know the layout of {node}, which has strides")
