"""Gives a quantized model and its float source the same inputs, and pairs their outputs."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from npuvet.errors import NpuvetError
from npuvet.formats import tensor_files
from npuvet.formats.network import Edge, Network, Ports
from npuvet.reference.accuracy.model import as_stored, is_real
from npuvet.reference.inputs import loading
from npuvet.reference.inputs.loading import Loaded
from npuvet.reference.inputs.options import Inputs, fits
from npuvet.reference.reference_pass import Sample
from npuvet.reference.source import matching
from npuvet.reference.source.layout import Layout
from npuvet.reference.source.pair import End, Pair
from npuvet.tensor import Array, is_float

_WHICH = "quantized model"


@dataclass(frozen=True)
class Given:
    """One input, as each of the two models takes it."""

    loaded: Loaded
    quantized: Sample
    source: Sample


class _Intake(Ports):
    def __init__(self, inputs: Sequence[Edge]) -> None:
        self.inputs = inputs


class Feeder:
    """The files may hold real values or the quantized model's stored ones, in either layout."""

    def __init__(
        self, quantized: Network, source: Network, matches: Mapping[str, str], inputs: Inputs
    ) -> None:
        self._own, self._source, self._inputs = quantized, source, inputs
        self._wishes = matching.wishes(quantized, source, matches, _WHICH)
        self._intake, first = self._readable()
        self._is_of_source = self._intake is source
        shapes = [x.shape or () for x in (quantized.inputs if self._is_of_source else first.arrays)]
        self.inputs = self._pairs("input", _shaped(quantized.inputs, shapes), source.inputs)
        self.outputs: Sequence[Pair] = ()

    def __iter__(self) -> Iterator[Given]:
        return map(self._given, loading.stream(self._intake, self._inputs, unbatch=True))

    def pair_outputs(self, own: Sample, source: Sample) -> None:
        """By what the two give on one input."""
        self.outputs = self._pairs(
            "output",
            _shaped(self._own.outputs, [x.shape for x in own]),
            _shaped(self._source.outputs, [x.shape for x in source]),
        )

    def wanted(self, source: Sample, like: Sample) -> list[Array]:
        """The float model's outputs as real values, in the order and layout of the other's."""
        edges = self._source.outputs
        return [
            arranged(pair.layout, edges[pair.place].real(source[pair.place]), own)
            for pair, own in zip(self.outputs, like, strict=True)
        ]

    def _readable(self) -> tuple[Ports, Loaded]:
        """Real values come first, so that the float model gets them before they are rounded."""
        real = [
            replace(x, type="float32", scales=(), zero_points=())
            if x.is_scaled or x.type == "float16"
            else x
            for x in self._own.inputs
        ]
        is_normalized, errors = self._inputs.mean or self._inputs.std, []
        has_sizes = all(x.shape is not None for x in self._own.inputs)
        for intake in (_Intake(real), self._own, *[self._source] * has_sizes):
            try:
                first = next(loading.stream(intake, self._inputs, unbatch=True))
            except NpuvetError as error:
                errors.append(error)
                continue
            # Unless they are normalized, pixels fill the range of an 8-bit input.
            is_image = first.path.suffix.lower() in tensor_files.IMAGES
            if errors or is_normalized or not is_image:
                return intake, first
            errors.append(NpuvetError())
        raise errors[1]

    def _pairs(self, role: str, own: Sequence[Edge], others: Sequence[Edge]) -> list[Pair]:
        wished, names = dict(self._wishes[role]), [edge.name for edge in others]
        for place, edge in enumerate(own if self._own.format == self._source.format else ()):
            with contextlib.suppress(ValueError):
                other = names.index(edge.name)
                is_free = all(wish.place != other for wish in wished.values())
                if is_free and fits(edge.shape or (), others[other]):
                    wished.setdefault(place, matching.Wish(other, Layout.SAME))
        return matching.Matching(role, own, [End(x, x) for x in others], _WHICH).pairs(wished)

    def _given(self, loaded: Loaded) -> Given:
        own, source = list[Array](), dict[int, Array]()
        for place, (edge, pair) in enumerate(zip(self._own.inputs, self.inputs, strict=True)):
            other = self._source.inputs[pair.place]
            if self._is_of_source:
                source[pair.place] = values = loaded.arrays[pair.place]
                moved = pair.layout.to_compiled(values, edge.shape or ())
                own.append(_converted(other, moved, edge))
                continue
            read, values = self._intake.inputs[place], loaded.arrays[place]
            own.append(_converted(read, values, edge))
            moved = pair.layout.to_source(values, pair.layout.source_shape(values.shape, other))
            source[pair.place] = _converted(read, moved, other)
        return Given(loaded, own, [source[place] for place in range(len(source))])


def arranged(layout: Layout, source: Array, like: Array) -> Array:
    """A tensor of the float model, laid out as the quantized one's, if that has its size."""
    return layout.to_compiled(source, like.shape) if source.size == like.size else source


def _shaped(edges: Sequence[Edge], shapes: Sequence[Sequence[int]]) -> list[Edge]:
    pairs = itertools.zip_longest(edges, shapes)
    return [replace(edge, shape=tuple(shape), free={}) for edge, shape in pairs]


def _converted(read: Edge, values: Array, edge: Edge) -> Array:
    assert edge.dtype is not None
    dtype = edge.dtype.numpy
    if read is edge or not (is_real(read, values) or edge.is_scaled or is_float(dtype)):
        return np.asarray(values, dtype)
    return as_stored(edge, read.real(values), dtype)
