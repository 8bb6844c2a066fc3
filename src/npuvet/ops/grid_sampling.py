"""Sampling an image at the places of a grid."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from npuvet.ops.estimate import Estimate, contracted
from npuvet.ops.fields import Operand
from npuvet.ops.sampling import WEIGHT_UNITS, Mode
from npuvet.ops.space import BOTH, Forms, Random
from npuvet.ops.spec import Builder, OneInputSpec, OpSpec, require
from npuvet.ops.staged import Staged
from npuvet.tensor import FLOATS, Array, Shape, Tensor


class Outside(enum.Enum):
    ZEROS = "zeros"
    BORDER = "border"
    REFLECTION = "reflection"


class GridSample(Staged):
    """As ONNX has it: the channels come second, and a place lists its last axis first."""

    mode: Mode = Mode.LINEAR
    padding_mode: Outside = Outside.ZEROS
    align_corners: bool = False

    def result_shapes(self, *operands: Shape, **optional: Shape) -> Sequence[Shape]:
        return [(*operands[0][:2], *operands[1][1:-1])]

    def steps(self, x: Estimate, grid: Estimate) -> Sequence[Estimate]:
        """A place takes six roundings, unless it is a short binary fraction.

        For a cubic, ONNX's evaluator brings the place inside first, and PyTorch only each tap.
        For the nearest, PyTorch reflects and then rounds, and the evaluator rounds first.
        """
        sizes = np.array(x.shape[2:])
        places = (
            (grid.value[..., ::-1] + 1) * (sizes - self.align_corners) - (not self.align_corners)
        ) / 2
        result = self._sampled(x, places)
        if not x.manner:
            return [result]
        storage = x.manner.precision.storage
        is_exact = (grid.value[..., ::-1] * 8 % 1 == 0) & (sizes * 64 < 2**storage.bits)
        doubt = sizes * (
            grid.error[..., ::-1]
            + 3 * storage.epsilon * (np.abs(grid.value[..., ::-1]) + 1) * ~is_exact
        )
        others = [
            places + doubt * sides
            for sides in map(np.array, itertools.product((-1, 1), repeat=len(sizes)))
        ]
        if self.mode is Mode.NEAREST:
            others.append(np.rint(places))
        if self.mode is Mode.CUBIC:
            inside = np.stack(
                [self._inside(places[..., n], size) for n, size in enumerate(sizes)], -1
            )
            edge = 0.5 * (not self.align_corners)
            others.append(
                np.where(
                    (places < -edge + doubt) | (places > sizes - 1 + edge - doubt), inside, places
                )
            )
        plain = Estimate.of(x.value, None)
        moves = [np.abs(self._sampled(plain, other).value - result.value) for other in others]
        return [result.widened(lambda _: np.max(moves, 0))]

    def _inside(self, places: Array, size: int) -> Array:
        if self.padding_mode is Outside.REFLECTION:
            edge = 0.5 * (not self.align_corners)
            span = size - 1 + 2 * edge
            return np.asarray(
                span - np.abs((places + edge) % (2 * span or 1) - span) - edge
            ) * bool(span)
        return np.clip(places, 0, size - 1) if self.padding_mode is Outside.BORDER else places

    def _sampled(self, x: Estimate, places: Array) -> Estimate:
        count, reach = places.shape[-1], 1 + (self.mode is Mode.CUBIC)
        index, weights = [np.arange(x.shape[0]).reshape(-1, *[1] * 2 * count)], np.ones(())
        for axis, size in enumerate(x.shape[2:]):
            at = np.nan_to_num(places[..., axis, None]).clip(-(2**40), 2**40)
            if self.mode is Mode.NEAREST:
                taps = np.rint(self._inside(at, size))
                own = np.ones(taps.shape)
            else:
                taps = np.floor(at) + np.arange(1 - reach, reach + 1)
                own = self.mode.weights(taps - at)
            if self.padding_mode is Outside.ZEROS:
                own = own * ((taps >= 0) & (taps < size))
            shape = (*taps.shape[:-1], *(-1 if n == axis else 1 for n in range(count)))
            index.append(np.clip(self._inside(taps, size), 0, size - 1).astype(int).reshape(shape))
            weights = weights * own.reshape(shape)
        near = x.moved(lambda x: np.moveaxis(np.moveaxis(x, 1, -1)[tuple(index)], -1, 1))
        units = count * WEIGHT_UNITS[self.mode.value]
        shares = Estimate.of(weights[:, None], x.manner).widened(lambda unit: unit * units)
        taps_axes = tuple(range(-count, 0))
        if self.mode is Mode.NEAREST:
            return near.where(weights[:, None] > 0, 0).moved(lambda x: x.sum(taps_axes))
        return contracted(lambda a, b: (a * b).sum(taps_axes), [near, shares], (2 * reach) ** count)


class GridSampleSpec(OneInputSpec):
    """Words: as in ONNX, the channels come second. `grid` has the output's other sizes."""

    grid: Operand
    mode: Mode = Mode.LINEAR
    padding_mode: Outside = Outside.ZEROS
    align_corners: bool = False

    name = "grid_sample"
    kind = GridSample
    types = FLOATS[:2]

    def __post_init__(self) -> None:
        require(
            len(self.input) - 2 == len(self.grid) in (2, 3),
            "it samples 2 or 3 axes after the first two",
        )
        require(self.mode is not Mode.CUBIC or len(self.grid) == 2, "a cubic needs an image")
        super().__post_init__()

    @property
    def input_shapes(self) -> list[Shape]:
        return [self.input, (self.input[0], *self.grid, len(self.grid))]

    @property
    def terms(self) -> int:
        return 16

    def build(self, builder: Builder) -> Sequence[Tensor]:
        """Some places are on a pixel or between two, and some are far outside."""
        random, shape = builder.random, self.input_shapes[1]

        def places(_: int) -> Array:
            spread = (random.fractions(shape) - 0.5) * np.where(
                random.fractions(shape) < 0.1, 9, 2.4
            )
            return np.where(random.fractions(shape) < 0.3, np.rint(spread * 4) / 4, spread)

        return builder.apply(
            self.op, builder.operand(self.input), builder.drawn(places, builder.dtype)
        )

    @classmethod
    def forms(cls) -> Forms:
        return Forms(
            attributes={
                "mode": list(Mode),
                "padding_mode": list(Outside),
                "align_corners": BOTH,
                "rank": (4, 4, 5),
            },
            depth={"places": 257, "channels": 65, "length": 257},
        )

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        rank, places, channels, length = map(choices.pop, ("rank", "places", "channels", "length"))
        others = [random.choice((2, 4, 5)) for _ in range(rank - 3)]
        return cls(
            input=(random.choice((1, 2)), channels, *others, length),
            grid=(*[2] * len(others), places),
            **choices,
        )
