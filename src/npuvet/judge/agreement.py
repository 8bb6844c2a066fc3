"""An output's agreement with the reference: in figures that people know, and in words."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from npuvet.formats.network import Edge
from npuvet.judge.losses import LEAST_DB, MOST_DB
from npuvet.judge.verdict import Agreement
from npuvet.tensor import Array, is_float

BLIND = "on these inputs even a constant would pass for its outputs"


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
        **likeness(edge, actual, saved),
    )


def short(name: str) -> str:
    """A converter names a tensor for every op that it fused into it."""
    return name if len(name) <= 60 else f"...{name[-57:]}"


def describe(agreement: Agreement) -> str:
    """What is wrong with an output that is past its limit."""
    name, error, limit = short(agreement.output), agreement.error, agreement.limit
    if error is None:
        return f"{name} holds NaN, or differs from the reference in where it is infinite"
    if error <= limit:
        return f"{name} has values that rounding cannot explain: {agreement.detail}"
    if not agreement.spread:
        return f"{name} is off by {error:.3g}, and --tolerance allows {limit:.3g}"
    return (
        f"{name} is off by {error / agreement.spread:.3g} times the spread of sound rounding, "
        f"which explains up to {limit / agreement.spread:.3g} times"
    )


def divergence(actual: Array, wanted: Array) -> float | None:
    """Kullback and Leibler's, in nats, of the softmax of one row of logits from another's."""
    with np.errstate(all="ignore"):
        own, right = (x - np.logaddexp.reduce(x) for x in (actual, wanted))
        found = float(np.where(right == -np.inf, 0, np.exp(right) * (right - own)).sum())
    return max(found, 0) if math.isfinite(found) else None


def _root_mean_square(values: Array) -> float:
    return math.sqrt(float(values @ values) / max(values.size, 1))


class Closeness:
    """The sums behind an SNR and a cosine, of any number of arrays of real values."""

    def __init__(self) -> None:
        self._own = self.signal = self._product = self.noise = 0.0

    def add(self, actual: Array, wanted: Array) -> None:
        a, b = (np.asarray(x, np.float64).ravel() for x in (actual, wanted))
        with np.errstate(all="ignore"):
            if not math.isfinite(signal := float(b @ b)):
                a, b = a[np.isfinite(b)], b[np.isfinite(b)]
                signal = float(b @ b)
            self._own += float(a @ a)
            self.signal += signal
            self._product += float(a @ b)
            self.noise += float((error := a - b) @ error)

    @property
    def snr_db(self) -> float:
        return decibels(self.signal, self.noise)

    @property
    def cosine(self) -> float:
        """NaN if either is all zeros."""
        with np.errstate(all="ignore"):
            return float(self._product / np.sqrt(self._own) / np.sqrt(self.signal))


def decibels(signal: float, noise: float) -> float:
    if not noise:
        return MOST_DB
    ratio = signal / noise
    return min(max(10 * math.log10(ratio), LEAST_DB), MOST_DB) if ratio > 0 else LEAST_DB


def same_top(actual: Array, wanted: Array) -> Array:
    """For each row. Where the reference has a tie, either place agrees."""
    chosen = np.take_along_axis(wanted, actual.argmax(-1)[..., None], -1)[..., 0]
    return np.asarray(chosen == wanted.max(-1))


def likeness(edge: Edge, actual: Sequence[Array], wanted: Sequence[Array]) -> dict[str, Any]:
    """The figures that people know, on real values. No verdict rests on them."""
    sums, rows, same = Closeness(), 0, 0
    with np.errstate(all="ignore"):
        for one, other in zip(actual, wanted, strict=True):
            sums.add(edge.real(one), edge.real(other))
            if other.ndim and other.shape[-1] > 1 and other.size:
                agrees = same_top(one, other)
                rows, same = rows + agrees.size, same + int(agrees.sum())
        snr = 10 * np.log10(np.divide(sums.signal, sums.noise))
    return {
        "cosine": sums.cosine if math.isfinite(sums.cosine) else None,
        "snr_db": float(snr) if np.isfinite(snr) else None,
        "top1": same / rows if rows else None,
    }
