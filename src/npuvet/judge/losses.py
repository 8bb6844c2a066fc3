"""What is lost between a float model, its quantized form and a device: the figures as stored."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

LEAST_DB, MOST_DB = -99.0, 200.0
"""An SNR is held to these. The least stands for a NaN too, and the most for no error at all."""
LOSSLESS_DB = 120.0  # float32's own rounding is as large
SMALL_COST_DB = 1.0  # a fifth of the error's power


@dataclass(frozen=True, kw_only=True)
class Flip:
    """An input whose top class is not the reference's."""

    input: str
    wanted: int
    actual: int
    truth: int | None = None


@dataclass(frozen=True, kw_only=True)
class Likeness:
    """Of a model's outputs to those of a reference, over all inputs."""

    inputs: int
    snr_db: float
    cosine: float
    """This and the SNR are of the output that has the lowest."""
    snr_by_output: Sequence[float] = ()
    scores: str = ""
    """Of several outputs, the one that the figures below are of."""
    top1: float | None = None
    top5: float | None = None
    """The share of rows that have the reference's top class first, or among their first five."""
    accuracy: float | None = None
    reference_accuracy: float | None = None
    flipped: int = 0
    flips: Sequence[Flip] = ()
    """The first of those inputs."""


@dataclass(frozen=True, kw_only=True)
class LayerLoss:
    """Each loss is an SNR in dB, so that a lower figure is a greater loss."""

    index: int
    op: str
    name: str
    float_ops: Sequence[int]
    """The indices of the ops that it stands for in the float model."""
    matched_by: str
    own_db: float
    """Against the float layer, when both get the inputs that it has in the quantized model."""
    weights_db: float | None
    activations_db: float | None
    """None where a reference runtime stood in, which gives no values before they are rounded."""
    so_far_db: float
    """Against the float model's own tensor."""
    clipped: float | None = None
    range_used: float | None = None
    device_db: float | None = None
    """Of the device against exact arithmetic, when it runs this layer's ops alone."""
    is_wrong: bool = False
    """Whether the device is wrong on one of them."""
    win_back_db: float | None = None
    """By how much the SNR of the model's outputs rises with it in float, if that was tried."""


@dataclass(frozen=True, kw_only=True)
class Unmatched:
    index: int
    op: str
    name: str


@dataclass(frozen=True, kw_only=True)
class Losses:
    overall: Likeness | None = None
    """The device against the float model. None if the device gave no outputs."""
    quantization: Likeness | None = None
    """The quantized model, in exact arithmetic, against the float one."""
    device: Likeness | None = None
    """The device against that exact arithmetic."""
    float_model: str = ""
    truth: str = ""
    """Where the right classes came from."""
    layers: Sequence[LayerLoss] = ()
    layer_inputs: int = 0
    win_back_inputs: int = 0
    unmatched: Sequence[Unmatched] = ()
    unmatched_float: Sequence[Unmatched] = ()

    @property
    def device_cost_db(self) -> float:
        """By how much the device's SNR is below that of exact arithmetic, in any one output."""
        if not (self.overall and self.quantization):
            return math.inf
        pairs = zip(self.quantization.snr_by_output, self.overall.snr_by_output, strict=False)
        return max((min(exact, LOSSLESS_DB) - own for exact, own in pairs), default=0)

    @property
    def lossy(self) -> list[LayerLoss]:
        """The layers that lose anything, with the one that loses most first."""
        return sorted((x for x in self.layers if x.own_db < LOSSLESS_DB), key=lambda x: x.own_db)

    @property
    def costliest(self) -> list[LayerLoss]:
        """Those that were tried in float, with the one that wins most back first."""
        tried = (x for x in self.lossy if x.win_back_db is not None)
        return sorted(tried, key=lambda x: -(x.win_back_db or 0))
