"""Holds an output of a whole model to the spread that sound rounding gives it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from npuvet.formats.network import Edge
from npuvet.judge.verdict import Agreement
from npuvet.ops import noise
from npuvet.tensor import Array, is_float

# Healthy kernels reach about 1 times the spread. A kernel that rounds twice with one spare bit
# moves twice as many values as the noise does, which is the root of 2.
LEAST_LIMIT = 2
BLIND = "on these inputs even a constant would pass for its outputs"
_FALSE_ALARM = 1e-5
# Where no noisy run moved any value, the chance of it is still not zero. These stand for that: a
# squared step, or a wrong index, in so many runs over all inputs.
_UNSEEN_STEP, _UNSEEN_INDEX = 1 / 4, 1 / 16


class Spread:
    """The reference's values for one tensor, and how far noisy runs of the reference are off."""

    def __init__(self, edge: Edge, step: float = 0) -> None:
        """`step` is that of the quantized tensor of which a float one is only a copy."""
        self.edge, self._step = edge, step
        self.plain: list[Array] = []
        self._errors: list[list[float]] = []  # squared, for each input and each noisy run
        self._last_places = 0.0  # squared, of the whole numbers, which noise leaves alone
        self._total = 0.0  # over all inputs, of the mean over the runs

    def add(self, plain: Array, noisy: Sequence[Array]) -> None:
        self.plain.append(plain)
        # A run that took another path, to another shape or an overflow, is as far off as zeros.
        errors = (self._squared(run, plain) if run.shape == plain.shape else None for run in noisy)
        signal = self._signal(plain)
        self._errors.append([e if e is not None and e < math.inf else signal for e in errors])
        self._total += sum(self._errors[-1]) / len(noisy)
        if is_float(plain.dtype):
            places = np.spacing(
                plain[noise.is_whole(plain.astype(np.float64)) & (plain != 0)]
            ).astype(np.float64)
            self._last_places += float(places @ places)

    def share(self, number: int, actual: Array) -> float:
        """One input's squared error, as a share of the spread over all of them."""
        if number >= len(self.plain) or actual.shape != self.plain[number].shape:
            return math.inf
        return self._squared(actual, self.plain[number]) / (self._total or 1)

    def agreement(self, actual: Sequence[Array], saved: Sequence[Array] = ()) -> Agreement:
        """Against the reference, or against `saved` outputs, which have a spread of their own."""
        wanted, errors = saved or self.plain, np.array(self._errors)
        unseen = _UNSEEN_STEP * (1 if self.edge.is_scaled else self._step**2)
        unseen = _UNSEEN_INDEX if self.is_index else unseen
        expected = (self._total + unseen + self._last_places) * (2 if saved else 1)
        limit = _limit(errors, unseen) ** 2 * expected
        error = sum(map(self._squared, actual, wanted))
        signal, count = sum(map(self._signal, wanted)), max(sum(x.size for x in wanted), 1)
        return Agreement(
            output=self.edge.name,
            error=math.sqrt(error / count) if error < math.inf else None,
            spread=math.sqrt(expected / count),
            limit=math.sqrt(limit / count),
            blind=0 < signal <= limit or not any(np.isfinite(x).any() for x in wanted),
            **_likeness(self.edge, actual, wanted),
        )

    @property
    def is_index(self) -> bool:
        """Indices and flags are right or wrong; their differences mean nothing."""
        dtype = self.plain[0].dtype
        return dtype.kind == "b" or (
            not is_float(dtype) and dtype.itemsize > 2 and not self.edge.is_scaled
        )

    def _squared(self, actual: Array, wanted: Array) -> float:
        if self.is_index:
            return float(np.count_nonzero(actual != wanted))
        with np.errstate(all="ignore"):
            difference = (actual.astype(np.float64) - wanted)[np.isfinite(wanted)]
            total = float(np.dot(difference, difference))
        return math.inf if math.isnan(total) else total

    def _signal(self, wanted: Array) -> float:
        zero = self.edge.zero_points[0] if self.edge.is_scaled else 0
        return self._squared(np.full_like(wanted, zero), wanted)


def is_in_doubt(agreement: Agreement) -> bool:
    """Whether more noisy runs could turn the verdict, by sharpening the limit or the spread."""
    error = math.inf if agreement.error is None else agreement.error
    return LEAST_LIMIT * agreement.spread < error < 2 * agreement.limit


def wrong_form(
    runs: Sequence[Sequence[Array]],
    spreads: Sequence[Spread],
    saved: Sequence[Sequence[Array]] = (),
) -> str | None:
    for number, outputs in enumerate(runs):
        if len(outputs) != len(spreads):
            return f"it gave {len(outputs)} outputs, and the model has {len(spreads)}"
        for place, (array, each) in enumerate(zip(outputs, spreads, strict=True)):
            wanted = (saved[place] if saved else each.plain)[number]
            if (array.dtype, array.shape) != (wanted.dtype, wanted.shape):
                return (
                    f"{each.edge.name} is {array.dtype}{list(array.shape)}, "
                    f"and should be {wanted.dtype}{list(wanted.shape)}"
                )
    return None


def _limit(errors: Array, unseen: float) -> float:
    """The ratio to the spread that a sound device passes only with the chance of a false alarm.

    A sum of squared errors is near to chi-squared, with as many degrees of freedom as its mean and
    variance give. They are few if one input or one value makes up most of it. The device's sum
    over the mean of the runs' is then F-distributed, and this is Chernoff's bound on its tail.
    """
    runs, mean = errors.shape[1], float(errors.mean(axis=1).sum() + unseen)
    if not mean:
        return LEAST_LIMIT
    shares = errors / mean
    # Inputs that are much alike have errors that are too, which only the runs' totals show.
    variance = max(shares.var(axis=1, ddof=1).sum(), shares.sum(axis=0).var(ddof=1))
    freedom = 2 / max(float(variance) + 2 * (unseen / mean) ** 2, 1e-9)
    ratio = float(LEAST_LIMIT)
    while freedom * (
        math.log(ratio) + (runs + 1) / 2 * math.log((runs + 1) / (runs + ratio**2))
    ) > math.log(_FALSE_ALARM):
        ratio *= 1.05
    return ratio


def closeness(
    edge: Edge, actual: Sequence[Array], saved: Sequence[Array], tolerance: float
) -> Agreement:
    """Where no reference gives a spread, only `tolerance` steps or last places are allowed."""
    a, b = (np.concatenate([x.ravel() for x in arrays]) for arrays in (actual, saved))
    a, b = a[np.isfinite(b)], b[np.isfinite(b)]
    unit = np.spacing(b).astype(np.float64) if is_float(b.dtype) else np.ones(1)
    error = _root_mean_square(a.astype(np.float64) - b)
    return Agreement(
        output=edge.name,
        error=error if math.isfinite(error) else None,
        spread=0,
        limit=tolerance * _root_mean_square(unit),
        **_likeness(edge, actual, saved),
    )


def short(name: str) -> str:
    """A converter names a tensor for every op that it fused into it."""
    return name if len(name) <= 60 else f"...{name[-57:]}"


def describe(agreement: Agreement) -> str:
    """What is wrong with an output that is past its limit."""
    name, error, limit = short(agreement.output), agreement.error, agreement.limit
    if error is None:
        return f"{name} holds NaN or infinity"
    if not agreement.spread:
        return f"{name} is off by {error:.3g}, and --tolerance allows {limit:.3g}"
    return (
        f"{name} is off by {error / agreement.spread:.3g} times the spread of sound rounding, "
        f"which explains up to {limit / agreement.spread:.3g} times"
    )


def _root_mean_square(values: Array) -> float:
    return math.sqrt(float(values @ values) / max(values.size, 1))


def _likeness(edge: Edge, actual: Sequence[Array], wanted: Sequence[Array]) -> dict[str, Any]:
    """The figures that people know, on real values. No verdict rests on them."""
    sums, rows, same = np.zeros(4), 0, 0
    with np.errstate(all="ignore"):
        for one, other in zip(actual, wanted, strict=True):
            a, b = (edge.real(x)[np.isfinite(other)] for x in (one, other))
            sums += a @ a, b @ b, a @ b, (a - b) @ (a - b)
            if other.ndim and other.shape[-1] > 1 and other.size:
                # Where the reference has a tie, either place agrees.
                chosen = np.take_along_axis(other, one.argmax(-1)[..., None], -1)[..., 0]
                rows, same = rows + chosen.size, same + int((chosen == other.max(-1)).sum())
        cosine, snr = (
            sums[2] / np.sqrt(sums[0]) / np.sqrt(sums[1]),
            10 * np.log10(sums[1] / sums[3]),
        )
    return {
        "cosine": float(cosine) if np.isfinite(cosine) else None,
        "snr_db": float(snr) if np.isfinite(snr) else None,
        "top1": same / rows if rows else None,
    }
