"""Tells the TFLite operators that are random, that branch, or that quantize by themselves."""

from __future__ import annotations

from typing import Any

from npuvet.formats.network import Traits
from npuvet.formats.tflite import subgraphs
from npuvet.formats.tflite.subgraphs import listed
from npuvet.formats.tflite.types import NAMES

SEEDED = ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL")
# LiteRT's own custom ops, and TensorFlow's, which a model calls through the Flex delegate.
_CUSTOM = ("RandomUniform", "RandomUniformInt", "RandomStandardNormal", "Multinomial")
_FLEX = (*_CUSTOM, "TruncatedNormal", "RandomShuffle", "RandomGamma", "RandomPoissonV2")
_RANDOM = {*SEEDED, *(f"CUSTOM:{x}" for x in _CUSTOM), *(f"CUSTOM:Flex{x}" for x in _FLEX)}
_BRANCHES = ("IF", "STABLEHLO_CASE")
_PRODUCTS = ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "BATCH_MATMUL", "TRANSPOSE_CONV")
_NARROW = ("int8", "uint8", "int4", "uint4", "int2")


def traits(model: Any, graph: Any, operator: Any) -> Traits:
    bodies = [model.subgraphs[number] for number in subgraphs.reached(model, [operator])]
    every = [(graph, operator), *((body, op) for body in bodies for op in body.operators or ())]
    kinds = [subgraphs.kind(model, op) for _, op in every]
    return Traits(
        is_random=not _RANDOM.isdisjoint(kinds),
        has_body=bool(bodies),
        inner_branches=sum(kind in _BRANCHES for kind in kinds[1:]),
        is_hybrid=any(_is_hybrid(kind, *each) for kind, each in zip(kinds, every, strict=True)),
    )


def _is_hybrid(kind: str, graph: Any, operator: Any) -> bool:
    """The kernels go by the types alone: a float operand, and weights of 8 bits or fewer."""
    if kind not in _PRODUCTS and not kind.endswith(("LSTM", "RNN", "SVDF")):
        return False
    types = [NAMES.get(graph.tensors[n].type, "") for n in listed(operator.inputs) if n >= 0]
    operand = types[2:3] if kind == "TRANSPOSE_CONV" else types[:1]
    return any("float" in each for each in operand) and any(each in _NARROW for each in types)
