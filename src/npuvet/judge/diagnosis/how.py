"""How the wrong values are wrong. Each statement is true of all of them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from npuvet.device.target import poison
from npuvet.judge.diagnosis.evidence import Evidence, Sighting
from npuvet.ops.rounding import TWO_ROUNDINGS
from npuvet.tensor import Array

_FEWEST = 4  # different values, for a rule about them to mean anything
_ROUNDING = TWO_ROUNDINGS + 0.01


@dataclass(frozen=True)
class How:
    kind: str
    words: str


class _Wrong:
    """The wrong values of all the runs that were looked at."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.tensor = evidence, evidence.tensor
        self.actual = evidence.where_wrong(lambda each: each.actual)
        self.exact = evidence.where_wrong(lambda each: each.exact)
        self.low = evidence.where_wrong(lambda each: each.expected.low)
        self.high = evidence.where_wrong(lambda each: each.expected.high)
        self.is_float = self.tensor.dtype.is_float
        self.unit = " steps" if self.tensor.is_scaled else ""
        self.is_varied = len(np.unique(self.exact)) >= _FEWEST


def how(evidence: Evidence) -> How:
    wrong = _Wrong(evidence)
    for kind, test in _TESTS.items():
        if words := test(wrong):
            return How(kind, words)
    if not np.isfinite(wrong.actual).all():
        return How("far", "some are NaN or infinite")
    return How("far", f"off by up to {np.abs(wrong.actual - wrong.exact).max():.3g}{wrong.unit}")


def _unwritten(wrong: _Wrong) -> str:
    """Before each run, outputs are filled with a mark that changes."""
    dtype, evidence = wrong.tensor.dtype.numpy, wrong.evidence
    marks = evidence.where_wrong(lambda s: np.full(s.wrong.shape, poison(dtype, s.number + 1)))
    if wrong.is_float:
        return "NaN: computed so, or never written" if np.isnan(wrong.actual).all() else ""
    return "never written" if len(marks) > 1 and (wrong.actual == marks).all() else ""


def is_left_over(evidence: Evidence) -> bool:
    """Whether every wrong value is what the run before gave in its place."""
    history = evidence.history

    def earlier(each: Sighting) -> Array:
        is_alike = each.number and history[each.number - 1].shape == each.actual.shape
        return history[each.number - 1] if is_alike else np.full(each.actual.shape, np.nan)

    return bool(
        (evidence.where_wrong(lambda each: each.actual) == evidence.where_wrong(earlier)).all()
    )


def _stale(wrong: _Wrong) -> str:
    is_stale = is_left_over(wrong.evidence) and len(set(wrong.actual)) > 1
    return "stale: left over from an earlier run" if is_stale else ""


def _one_step(wrong: _Wrong) -> str:
    beyond = np.maximum(np.ceil(wrong.low) - wrong.actual, wrong.actual - np.floor(wrong.high))
    if wrong.is_float or not wrong.tensor.is_scaled or beyond.max() > 1:
        return ""
    sides = {True: ", too high", False: ", too low"}
    above = set((wrong.actual > wrong.exact).tolist())
    return "off by one step" + (sides[above.pop()] if len(above) == 1 and wrong.is_varied else "")


def _constant(wrong: _Wrong) -> str:
    value, tensor = wrong.actual[0], wrong.tensor
    if not wrong.is_varied or (wrong.actual != value).any():
        return ""
    if tensor.is_scaled and value in tensor.dtype.limits and value:
        return ""
    is_zero = tensor.is_scaled and value == tensor.quantization.zero_point
    return f"all {value:.9g}" + ", the zero point" * bool(is_zero)


def _wrapped(wrong: _Wrong) -> str:
    if not wrong.tensor.is_scaled or len(wrong.actual) < 2:
        return ""
    least, most = wrong.tensor.dtype.limits
    is_clamped = np.isin(wrong.exact, (least, most)).all()
    is_far = (np.abs(wrong.actual - wrong.exact) > (most - least) / 2).mean() > 0.4
    return "wrapped: each should have saturated" if is_clamped and is_far else ""


def _saturated(wrong: _Wrong) -> str:
    if wrong.is_float:
        return "infinite" if np.isinf(wrong.actual).all() else ""
    is_clamped = np.isin(wrong.actual, wrong.tensor.dtype.limits).all()
    return "saturated at the ends of the type" if is_clamped and wrong.is_varied else ""


def _free(wrong: _Wrong) -> Array:
    """The wrong values that no clamp has touched, on either side."""
    free = np.isfinite(wrong.actual) & (wrong.high > wrong.low if wrong.is_float else True)
    for name in ("actual", "exact"):
        every = np.concatenate([getattr(s, name).ravel() for s in wrong.evidence.sightings])
        free &= (getattr(wrong, name) > every.min()) & (getattr(wrong, name) < every.max())
    return np.asarray(free)


def _offset(wrong: _Wrong) -> str:
    free = _free(wrong)
    if len(np.unique(wrong.exact[free])) < 2 * _FEWEST:
        return ""
    least, most = (wrong.actual - wrong.high)[free].max(), (wrong.actual - wrong.low)[free].min()
    offset = float(np.median((wrong.actual - wrong.exact)[free]))
    if least > most or not (wrong.is_float or abs(offset) >= 1.5):
        return ""
    offset = offset if wrong.is_float else round(offset)
    return f"off by a constant offset of {offset:+.4g}{wrong.unit}"


def factors(evidence: Evidence) -> tuple[float, float] | None:
    """The range of the factors on the exact result that would give every value, if any would."""
    tensor, least, most = evidence.tensor, -math.inf, math.inf
    zero = float(tensor.quantization.zero_point)
    for each in evidence.sightings:
        actual, exact = each.actual.astype(np.float64) - zero, each.exact - zero
        room = each.expected.high - each.expected.low if tensor.dtype.is_float else _ROUNDING
        # A value at either end may have been clamped.
        free = (actual > actual.min()) & (actual < actual.max()) & (exact != 0)
        free &= (exact > exact.min()) & (exact < exact.max())
        ends = np.sort([((actual + side * room) / exact)[free] for side in (-1, 1)], axis=0)
        least, most = max(least, ends[0].max(initial=least)), min(most, ends[1].min(initial=most))
    return (least, most) if least <= most else None


def _factor(wrong: _Wrong) -> str:
    found = factors(wrong.evidence)
    if (
        not found
        or found[0] <= 1 <= found[1]
        or len(np.unique(wrong.exact[_free(wrong)])) < _FEWEST
    ):
        return ""
    factor, size = sum(found) / 2, sum(each.exact.size for each in wrong.evidence.sightings)
    # Any few values that are one step off, all to one side, fit some factor.
    if (abs(factor - 1) < 0.02 and size < 100) or abs(factor - 1) < 2.0**-12 or not factor:
        return ""
    return f"off by a factor of {factor:.{max(3, 1 - math.floor(math.log10(abs(factor - 1))))}g}"


def _permuted(wrong: _Wrong) -> str:
    """Each wrong value is the right one for another place."""
    values = np.unique(wrong.actual)
    if len(values) < 2 * _FEWEST:
        return ""
    for each in wrong.evidence.sightings:
        actual = np.sort(each.actual, axis=None)
        low, high = (np.sort(end, axis=None) for end in (each.expected.low, each.expected.high))
        if not ((low <= actual) & (actual <= high)).all():
            return ""
    return "permuted: the right values, in the wrong places"


def _precision(wrong: _Wrong) -> str:
    is_wide = wrong.tensor.is_whole and np.abs(wrong.exact).min() > 2**24
    if not (wrong.is_float or is_wide) or not np.isfinite(wrong.actual - wrong.exact).all():
        return ""
    sizes = (np.abs(each.exact[np.isfinite(each.exact)]) for each in wrong.evidence.sightings)
    size = max(float(each.max(initial=0)) for each in sizes)
    share = np.abs(wrong.actual - wrong.exact).max() / (size or 1)
    if share > 2.0**-6 or (wrong.is_float and share < 2.0**-30):  # or small values beside huge ones
        return ""
    return f"of reduced precision: right to about {int(-math.log2(max(share, 2.0**-53)))} bits"


_TESTS: dict[str, Callable[[_Wrong], str]] = {
    "unwritten": _unwritten,
    "stale": _stale,
    "factor": _factor,
    "one_step": _one_step,
    "constant": _constant,
    "offset": _offset,
    "wrapped": _wrapped,
    "saturated": _saturated,
    "precision": _precision,
    "permuted": _permuted,
}
