"""The nodes that a node runs in its branches, loop or function, and which of them are random."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from npuvet.formats.network import Cut, Traits
from npuvet.formats.onnx import nodes, tensors
from npuvet.formats.onnx.library import messages

_GENERATORS = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
_GENERATORS_WITH_SEED = (*_GENERATORS, "Bernoulli", "Multinomial")
_SAMPLING = "com.microsoft.Sampling"  # its seed is an operand
# The place of each one's ratio, which its training mode follows.
_DROPOUTS = {
    "Dropout": 1,
    "com.microsoft.BitmaskDropout": 1,
    "com.microsoft.BiasDropout": 3,
    "com.microsoft.BitmaskBiasDropout": 3,
}
_QUANTIZING = ("com.microsoft.DynamicQuantizeMatMul", "com.microsoft.DynamicQuantizeLSTM")
_INT8_ACCURACY = 4


class Bodies:
    def __init__(self, model: Any) -> None:
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._zeros = _zeros(model.graph.node, model.graph.initializer, frozenset())

    def traits(self, node: Any) -> Traits:
        every = list(self._walk(node, self._zeros, set()))
        inner = [nodes.kind(each) for each, _ in every[1:]]
        return Traits(
            is_random=any(_draws(*each) for each in every),
            has_body=any(True for _ in nodes.bodies(node)) or _called(node) in self._functions,
            inner_branches=inner.count("If"),
            is_hybrid="DynamicQuantizeLinear" in inner or any(_quantizes(n) for n, _ in every),
        )

    def inside(self, node: Any) -> list[Any]:
        return [each for each, _ in self._walk(node, self._zeros, set())][1:]

    def _walk(
        self, node: Any, zeros: frozenset[str], seen: set[Any]
    ) -> Iterator[tuple[Any, frozenset[str]]]:
        """A node and all that it runs, each with the names that are a constant 0 where it is."""
        yield node, zeros
        for body in nodes.bodies(node):
            outer = zeros - {value.name for value in body.input}
            known = _zeros(body.node, body.initializer, outer)
            for inner in body.node:
                yield from self._walk(inner, known, seen)
        if function := self._functions.get(_called(node)):
            bound = zip(function.input, node.input, strict=False)
            given = frozenset(name for name, operand in bound if operand in zeros)
            if (_called(node), given) not in seen:
                seen.add((_called(node), given))
                known = _zeros(function.node, (), given)
                for inner in function.node:
                    yield from self._walk(inner, known, seen)


def set_seeds(model: Any, cut: Cut) -> None:
    """Of a model that has copies of the cut's nodes. An op gets the same seed in every cut."""
    places = [str(operation.index) for operation in cut.operations]
    tops = [(place, [node]) for place, node in zip(places, model.graph.node, strict=True)]
    tops += [(f"{each.domain}.{each.name}", each.node) for each in model.functions]
    for place, members in tops:
        for number, node in enumerate(_nested(members)):
            kind, seed = nodes.kind(node), cut.seed_at(place, number)
            if kind in _GENERATORS_WITH_SEED:
                _set(node, type=messages.AttributeProto.FLOAT, f=seed)
            elif kind in _DROPOUTS and len(node.input) > _DROPOUTS[kind] + 1:
                _set(node, type=messages.AttributeProto.INT, i=seed)


def _set(node: Any, **fields: Any) -> None:
    seed = next((a for a in node.attribute if a.name == "seed"), None) or node.attribute.add()
    seed.CopyFrom(messages.AttributeProto(name="seed", **fields))


def _nested(members: Sequence[Any]) -> Iterator[Any]:
    for node in members:
        yield node
        for body in nodes.bodies(node):
            yield from _nested(body.node)


def _called(node: Any) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload


def _draws(node: Any, zeros: frozenset[str]) -> bool:
    kind = nodes.kind(node)
    if kind in _DROPOUTS:
        ratio, training = [*node.input[_DROPOUTS[kind] :], "", ""][:2]
        return bool(training) and zeros.isdisjoint((ratio, training))
    return kind in (*_GENERATORS_WITH_SEED, _SAMPLING)


def _quantizes(node: Any) -> bool:
    if node.domain != "com.microsoft":
        return False
    level = nodes.attributes(node).get("accuracy_level")
    return nodes.kind(node) in _QUANTIZING or level == _INT8_ACCURACY


def _zeros(members: Sequence[Any], held: Sequence[Any], outer: frozenset[str]) -> frozenset[str]:
    """The names in a graph that stand for one constant value, which is 0 or false."""
    found = {*outer, *(tensor.name for tensor in held if _is_zero(tensor))}
    for node in members:
        kind = nodes.kind(node)
        is_copy = kind in ("Identity", "Cast", "CastLike") and found.intersection(node.input[:1])
        if is_copy or (kind == "Constant" and _gives_zero(node)):
            found.update(node.output)
    return frozenset(found)


def _gives_zero(node: Any) -> bool:
    if any(attribute.ref_attr_name for attribute in node.attribute):
        return False
    given = nodes.attributes(node)
    values = (attribute.t for attribute in node.attribute if attribute.HasField("t"))
    return 0 in (given.get("value_int"), given.get("value_float")) or any(map(_is_zero, values))


def _is_zero(tensor: Any) -> bool:
    if math.prod(tensor.dims) != 1 or tensors.is_external(tensor):
        return False
    values = tensors.to_array(tensor, Path())
    return values is not None and not values.any()
