"""The cases of Mesa's `test_teflon`, under its names and shapes, with fitted data."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from npuvet.ops.add import Add
from npuvet.ops.convolution import Conv2DSpec, ConvolutionSpec, DepthwiseConv2DSpec
from npuvet.ops.fully_connected import FullyConnectedSpec
from npuvet.ops.space import Data
from npuvet.ops.spec import OpSpec
from npuvet.ops.window import Padding
from npuvet.suites.builder import GraphBuilder, build
from npuvet.suites.built_case import BuiltCase
from npuvet.suites.case import OpCase
from npuvet.suites.draw import Draw
from npuvet.suites.folding import FoldedCase, cheapest_folds
from npuvet.suites.recipe import Recipe, runs_for
from npuvet.tensor import DType, Tensor

FAMILIES = ("Conv2D.Op", "DepthwiseConv2D.Op", "Add.Op", "AddQuant.Op", "FullyConnected.Op")
_CONV, _DEPTHWISE, _ADD, _ADD_QUANT, _DENSE = FAMILIES
_SEED = "/seed="  # follows Mesa's name in the cases of any seed but 0

_INPUT_SIZES = (3, 5, 8, 80, 112)
_INPUT_CHANNELS = (1, 32, 120, 128, 256)
_OUTPUT_CHANNELS = (1, 32, 120, 128, 160, 256)


@dataclass(frozen=True)
class TeflonCase:
    op: str  # the family
    name: str
    size: int
    filters: int
    kernel: int = 1
    channels: int = 1
    stride: int = 1
    same: bool = False
    seed: int = 0

    @property
    def id(self) -> str:
        return f"{self.op}/{self.name}" + (f"{_SEED}{self.seed}" if self.seed else "")

    @property
    def is_block(self) -> bool:
        return self.op in (_ADD, _ADD_QUANT)

    @property
    def impossible(self) -> str | None:
        return "its kernel is larger than its input" if self.kernel > self.size else None

    @cached_property
    def spec(self) -> OpSpec:
        if self.op == _DENSE:
            return FullyConnectedSpec(input=(1, self.size), units=self.filters)
        window: dict[str, Any] = {
            "input": (1, self.size, self.size, self.channels),
            "kernel": (self.kernel, self.kernel),
            "stride": (self.stride, self.stride),
            "padding": Padding.SAME if self.same else Padding.VALID,
        }
        if self.op == _DEPTHWISE:
            return DepthwiseConv2DSpec(**window)
        return Conv2DSpec(filters=self.filters, **window)

    @cached_property
    def recipe(self) -> Recipe:
        data = Draw(self.id).choice((Data.UNIFORM, Data.OFFSET))
        runs = 2 if self.impossible else runs_for(self.spec)
        return Recipe(dtype=DType.UINT8, data=data, runs=runs, seed=self.seed)

    @property
    def traits(self) -> Sequence[str]:
        return OpCase(self.spec, self.recipe).traits

    def build(self) -> BuiltCase:
        spec = self.spec
        if not isinstance(spec, ConvolutionSpec):
            return build(self.id, self.recipe, spec.build)
        op, weights = spec.op, spec.weights
        folds = cheapest_folds(op.slides(spec.input, weights)[0]) or ()

        def connect(builder: GraphBuilder) -> Sequence[Tensor]:
            periods = [fold.period for fold in folds]
            x = builder.operand(spec.input, terms=spec.terms, periods=periods)
            if self.op in (_CONV, _DEPTHWISE):
                return [builder.weighted(op, x, weights, bias=True)]
            # Branches of like size, so that neither hides the other. AddQuant varies their ratio.
            reaches = (1, 1 if self.op == _ADD else Draw(self.id).between(0.05, 4))
            branches = [builder.weighted(op, x, weights, bias=True, reach=each) for each in reaches]
            return builder.apply(Add(), *branches)

        built = build(self.id, self.recipe, connect)
        return FoldedCase(built.graph, built.runs, folds) if folds else built


def cases(seed: int = 0) -> list[TeflonCase]:
    """Shuffled, so that each shard gets its share of the large ones."""
    return Draw("teflon").shuffled([replace(case, seed=seed) for case in by_name().values()])


def find(case_id: str) -> TeflonCase:
    """Raises ValueError with the reason."""
    name, marked, seed = case_id.lower().partition(_SEED)
    if name not in by_name() or (marked and not (seed.isdecimal() and len(seed) < 10)):
        raise ValueError("the teflon suite has no such test")
    return replace(by_name()[name], seed=int(seed or 0))


@functools.cache
def by_name() -> dict[str, TeflonCase]:
    """The cases family by family, under their ids in lower case."""
    return {case.id.lower(): case for case in _grid()}


def _grid() -> Iterator[TeflonCase]:
    yield from _convolutions(_CONV)
    for same, stride, channels, kernel, size in itertools.product(
        (False, True), (1, 2), _INPUT_CHANNELS, (3, 5), _INPUT_SIZES
    ):
        name = f"input_size_{size}_weight_size_{kernel}_channels_{channels}_{_tail(stride, same)}"
        yield TeflonCase(_DEPTHWISE, name, size, channels, kernel, channels, stride, same)
    yield from _convolutions(_ADD)
    for number in range(100):
        yield TeflonCase(_ADD_QUANT, str(number), size=40, filters=1)
    for units, size in itertools.product((23, 46, 128, 256, 512), (128, 1280, 25088, 62720)):
        yield TeflonCase(
            _DENSE, f"input_size_{size}_output_channels_{units}_is_signed_0", size, units
        )


def _convolutions(family: str) -> Iterator[TeflonCase]:
    for same, stride, filters, channels, kernel, size in itertools.product(
        (False, True), (1, 2), _OUTPUT_CHANNELS, _INPUT_CHANNELS, (1, 3, 5), _INPUT_SIZES
    ):
        name = (
            f"input_size_{size}_weight_size_{kernel}_input_channels_{channels}"
            f"_output_channels_{filters}_{_tail(stride, same)}"
        )
        yield TeflonCase(family, name, size, filters, kernel, channels, stride, same)


def _tail(stride: int, same: bool) -> str:
    return f"stride_{stride}_padding_same_{same:d}_is_signed_0"
