"""Quantizes a float source as some vendor's tool might, to learn how far such graphs spread.

The graph's inner scales are unknown, but how tools choose them is not: a tensor's steps span the
range that it had on calibration data. So each noisy run is one whole quantization, of weights and
of activations, with ranges of its own.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from npuvet.formats.importing import UnimportableError
from npuvet.formats.network import Edge
from npuvet.formats.steps import Plan, Step
from npuvet.ops.curves import Curve
from npuvet.ops.movement import Concatenation
from npuvet.ops.passthrough import Passthrough
from npuvet.ops.softmax import Softmax
from npuvet.reference import translation
from npuvet.reference.answer import Answer, ReferenceOptions, Runs
from npuvet.reference.reference_pass import ReferencePass, Sample
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.suites.draw import Draw
from npuvet.tensor import Array, is_float

# The one assumption: that a calibrated range is between these shares of what the inputs reach.
# A narrower one clips, and a wider one has coarser steps. Each run does both.
NARROWEST, WIDEST = 1 / 2, 2
# Curves come from tables, or from half floats, and so gain little past this many bits: in int16
# the reference kernels' softmax is off by 30 steps.
_CURVE_BITS = 10


class Scheme(enum.Enum):
    AFFINE = "affine"
    SYMMETRIC = "symmetric"
    FIXED_POINT = "dynamic fixed point"

    @classmethod
    def of(cls, edges: Sequence[Edge]) -> Scheme:
        """The coarsest that all these quantized edges fit. With none, the coarsest of all."""
        if any(edge.zero_points[0] or edge.type.startswith("u") for edge in edges):
            return cls.AFFINE
        is_binary = all(math.frexp(edge.scales[0])[0] == 0.5 for edge in edges)
        return cls.FIXED_POINT if is_binary else cls.SYMMETRIC

    def spanned(self, low: float, high: float) -> tuple[float, float]:
        """What the steps of a tensor with this range cover."""
        if self is Scheme.AFFINE:
            return low, high
        reach = max(-low, high)
        if self is Scheme.FIXED_POINT and reach:
            reach = 2.0 ** math.ceil(math.log2(reach))
        return -reach, reach


@dataclass(frozen=True)
class Reach:
    """The range that an activation takes, and whether a device must approximate its op."""

    low: float
    high: float
    is_curve: bool


@dataclass(frozen=True)
class Quantizer:
    bits: int
    scheme: Scheme

    def rounded(self, values: Array, low: float, high: float, coarser: float) -> Array:
        """To the steps of this range. Zero stays exact."""
        step = coarser * (high - low) / (2**self.bits - 1)
        return (np.rint(values / step) * step).astype(values.dtype) if step else values


def observe(forward: ReferencePass, plan: Plan, answer: Answer, reaches: dict[Edge, Reach]) -> str:
    """Widens `reaches` by a plain run's step. Tells why it cannot be quantized, if it cannot."""
    step = answer.step
    op = None if answer.reference or answer.unjudged else _op(forward, plan, answer)
    if op is None and any(
        _is_weight(x.shape or ()) and "float" in x.type for x in plan.sources(step)
    ):
        operation = step.operation
        return f"npuvet cannot tell what quantizing does to op {operation.index} ({operation.kind})"
    if isinstance(op, Passthrough) and not isinstance(op, Concatenation):
        return ""  # it keeps its operand's steps
    for edge, (plain,) in answer.results.items():
        if is_float(plain[0].dtype):
            seen = reaches.get(edge, Reach(0, 0, False))
            finite = [x[np.isfinite(x)] for x in plain]
            low = min(seen.low, *(float(x.min(initial=0)) for x in finite))
            high = max(seen.high, *(float(x.max(initial=0)) for x in finite))
            reaches[edge] = Reach(low, high, op is None or isinstance(op, Curve | Softmax))
    return ""


def _op(forward: ReferencePass, plan: Plan, answer: Answer) -> object:
    def values(edge: Edge) -> Array:
        return answer.operands[edge][0][0] if edge in answer.operands else forward.constant(edge)

    try:
        return translation.imported(plan.network, answer.step, values)[0].graph.nodes[-1].op
    except UnimportableError:
        return None


def _is_weight(shape: Sequence[int]) -> bool:
    """A bias, with its one axis, is kept in the accumulator's fine units."""
    return len(shape) > 1 and math.prod(shape) > 1


class QuantizedPass(ReferencePass):
    """One noisy run. `run` names its choices, which are the same for every batch."""

    def __init__(
        self,
        plan: Plan,
        samples: Sequence[Sample],
        runtimes: ReferenceRuntimes,
        quantizer: Quantizer,
        reaches: Mapping[Edge, Reach],
        run: int,
        tolerance: float,
    ) -> None:
        super().__init__(plan, samples, ReferenceOptions(), runtimes)
        self._quantizer, self._reaches, self._run = quantizer, reaches, run
        self._coarser = 1 + 2 * tolerance  # half a step of error, and the tolerance

    def outputs(self) -> Mapping[Edge, Runs]:
        """Not yet rounded to the compiled model's own steps, which are known."""
        read = {edge for step in self._plan.steps for edge in step.inputs}
        for answer in self:
            for edge in filter(self._reaches.__contains__, answer.results):
                self._quantize(answer.step, edge, is_inner=edge in read)
        return self.values

    def constant(self, edge: Edge) -> Array:
        """With one scale for all channels, which is the coarser way."""
        values = super().constant(edge)
        if values.dtype != np.float32 or not _is_weight(values.shape):
            return values
        finite = values[np.isfinite(values)]
        # Tools with affine activations may still keep weights symmetric.
        scheme = self._quantizer.scheme
        scheme = Scheme.SYMMETRIC if scheme is Scheme.AFFINE else scheme
        span = scheme.spanned(float(finite.min(initial=0)), float(finite.max(initial=0)))
        # Steps that are a few hundredths longer put every larger weight elsewhere between two.
        stretch = Draw(f"weights {self._run} {edge.name}").between(1, 1.1)
        return self._quantizer.rounded(values, *span, self._coarser * stretch)

    def _quantize(self, step: Step, edge: Edge, *, is_inner: bool) -> None:
        reach, quantizer = self._reaches[edge], self._quantizer
        # Every run clips alike. If only some did, their spread would be a few rare, large errors.
        kept = 1 if reach.is_curve else NARROWEST  # a curve's range is mostly its own
        ends = quantizer.scheme.spanned(reach.low * kept, reach.high * kept)
        wider = Draw(f"range {self._run} {step.operation.index}").between(1, WIDEST)
        span = quantizer.scheme.spanned(reach.low * wider, reach.high * wider)
        coarser = 2.0 ** max(quantizer.bits - _CURVE_BITS, 0) if reach.is_curve else 1
        if not is_inner and coarser == 1:
            return
        self.values[edge] = [
            [
                quantizer.rounded(np.asarray(x.clip(*ends)), *span, self._coarser * coarser)
                for x in self.values[edge][0]
            ]
        ]
