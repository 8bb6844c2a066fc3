"""How far past the spread of a few noisy runs a sound device may be."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from npuvet.judge.verdict import Agreement
from npuvet.tensor import Array

# Healthy kernels reach about 1 times the spread. A kernel that rounds twice with one spare bit
# moves twice as many values as the noise does, which is the root of 2.
LEAST_LIMIT = 2
# For one value. Of a million normal errors, one passes 6.8 with the chance of a false alarm.
VALUE_LIMIT = 8
_FALSE_ALARM = 1e-5
_PEERS = 9


def pooled_limit(errors: Array, unseen: float) -> float:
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


def with_peers(
    plain: Sequence[Array], own: Sequence[Array], least: Sequence[Array], actual: Sequence[Array]
) -> list[Array]:
    """No spread is taken as less than that of the values nearest in size, which are its peers.

    A few runs can leave one value nearly still by chance, or because a ReLU has just cut it off.
    And a curve that stretches errors, as exp does, stretches them more further along, so the peers
    of the device's value count too. The median keeps larger values from leaking in.
    """
    values, spreads, floors = (
        np.concatenate([x.ravel() for x in each]) for each in (plain, own, least)
    )
    moved = np.isfinite(spreads) & (spreads > floors)
    if not moved.any():
        return list(own)
    order = np.argsort(values[moved], kind="stable")
    ranked, padded = values[moved][order], np.pad(spreads[moved][order], _PEERS // 2, "symmetric")
    typical = np.median(sliding_window_view(padded, _PEERS), axis=1)

    def peers(values: Array) -> Array:
        above = np.searchsorted(ranked, values).clip(0, ranked.size - 1)
        below = (above - 1).clip(0)
        gaps = [np.abs(ranked[x].astype(np.float64) - values) for x in (below, above)]
        return np.asarray(typical[np.where(gaps[0] < gaps[1], below, above)])

    with np.errstate(all="ignore"):
        return [
            np.maximum(spread, np.maximum(peers(x), peers(given)))
            if given.shape == x.shape
            else spread
            for x, spread, given in zip(plain, own, actual, strict=True)
        ]


def is_in_doubt(agreement: Agreement) -> bool:
    """Whether more noisy runs could turn the pooled verdict.

    They sharpen a wide limit, and may meet a rare jump, such as a tie that goes the other way.
    """
    return 0 < LEAST_LIMIT * agreement.spread < (agreement.error or 0)
