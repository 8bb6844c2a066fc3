"""Holds an output of several ops to the spread that sound rounding gives each of its values."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from npuvet.device.load.answers import Leeway
from npuvet.formats.network import Edge
from npuvet.judge import compare
from npuvet.judge.agreement import likeness
from npuvet.judge.spread_limits import VALUE_LIMIT, pooled_limit, with_peers
from npuvet.judge.verdict import Agreement
from npuvet.precision import FloatFormat
from npuvet.tensor import Array, format_of, is_float

# Where no noisy run moved any value, the chance of it is still not zero. These stand for that: a
# squared step, or a wrong index, in so many runs over all inputs.
_UNSEEN_STEP, _UNSEEN_INDEX = 1 / 4, 1 / 16
_LEAST_STEPS = 1 / 4  # of a quantized value's spread
_PEAK_SHARE, _FEWEST_PEAKS = 64, 64  # one value in so many, and at least so many


@dataclass(frozen=True)
class _Input:
    """What the reference knows of the tensor on one input."""

    plain: Array
    own: Array
    """Each value's spread: +inf if any value will do, and -inf if it is itself out of range."""
    errors: Sequence[float]
    """For each noisy run, the sum of the squares."""
    shares: Sequence[float]
    """The same, with each error in units of its value's spread."""
    peaks: Sequence[float]
    """The same as `errors`, over the largest values only."""
    is_steady: bool

    @cached_property
    def is_all_judged(self) -> bool:
        return bool(np.isfinite(self.own).all())

    @cached_property
    def places(self) -> Array:
        """The flat ones of its largest values, if it has so many that those are a fair sample."""
        is_judged = np.isfinite(self.own).ravel()
        if (count := np.count_nonzero(is_judged) // _PEAK_SHARE) < _FEWEST_PEAKS:
            return np.zeros(0, np.intp)
        sizes = np.abs(self.plain, dtype=np.float64).ravel()
        sizes[~is_judged] = -1
        return np.argpartition(sizes, -count)[-count:]

    def judged(self, values: Array) -> Array:
        return values if self.is_all_judged else values[np.isfinite(self.own)]


class Spread:
    """The reference's values for one tensor, and how far noisy runs of the reference are off."""

    by_value = True

    def __init__(
        self,
        edge: Edge,
        step: float = 0,
        narrowed: FloatFormat | None = None,
        sums: bool = False,
        saturates: bool = False,
    ) -> None:
        """`step` is that of the quantized tensor of which a float one is only a copy. A device may
        hold floats `narrowed`. Wide integers are indices, unless they are the `sums` of products.
        """
        self.edge, self._narrowed, self._sums = edge, narrowed, sums
        self._saturates = saturates or bool(narrowed)
        self._step = 1.0 if edge.is_scaled else step
        self._inputs: list[_Input] = []
        self._is_exact = True

    @property
    def plain(self) -> list[Array]:
        return [each.plain for each in self._inputs]

    @property
    def unsteady(self) -> set[int]:
        """The inputs on which rounding alone can change a shape, and so leaves nothing to judge."""
        return {number for number, each in enumerate(self._inputs) if not each.is_steady}

    @property
    def is_index(self) -> bool:
        """Indices and flags are right or wrong; their differences mean nothing."""
        dtype = self._inputs[0].plain.dtype
        is_wide = not is_float(dtype) and dtype.itemsize > 2
        return dtype.kind == "b" or (is_wide and not self.edge.is_scaled and not self._sums)

    def add(
        self, plain: Array, noisy: Sequence[Array], is_exact: bool = False, is_steady: bool = True
    ) -> None:
        """A tensor `is_exact` if no rounding comes before it."""
        self._is_exact &= is_exact
        is_steady &= all(run.shape == plain.shape for run in noisy)
        self._inputs.append(_Input(plain, plain, [], [], [], is_steady))  # `is_index` reads it
        squares = np.zeros((len(noisy), *plain.shape))
        with np.errstate(all="ignore"):
            for number, run in enumerate(noisy if is_steady else ()):
                squares[number] = run != plain if self.is_index else run
            if is_steady and not self.is_index:
                squares -= plain.astype(np.float64)
                squares *= squares
            own = np.asarray(np.maximum(np.sqrt(squares.mean(axis=0)), self._least(plain)))
            weights, is_far = 1 / np.square(own), self._is_far(plain) & is_steady
            is_judged = np.isfinite(own) & ~is_far & is_steady
            if not is_judged.all():
                # A run that overflows, or comes back from there, leaves that value open.
                for run in noisy if is_far.any() else ():
                    is_far &= self._is_as_far(run, plain)
                squares = np.where(is_judged, squares, 0)
                own = np.where(is_judged, own, np.where(is_far, -np.inf, np.inf))
            weights = np.where(is_judged & np.isfinite(weights), weights, 0).ravel()
        squares, peaks = squares.reshape(len(noisy), -1), list[float]()
        errors, shares = squares.sum(axis=1).tolist(), (squares @ weights).tolist()
        self._inputs[-1] = added = _Input(plain, own, errors, shares, peaks, is_steady)
        peaks += squares[:, added.places].sum(axis=1).tolist()

    def stored(self) -> list[Array]:
        """All that `add` has given it."""
        arrays = [np.array([self._is_exact, *(each.is_steady for each in self._inputs)])]
        for each in self._inputs:
            arrays += each.plain, each.own, np.array([each.errors, each.shares, each.peaks])
        return arrays

    def restore(self, arrays: Iterator[Array]) -> Spread:
        """Fills a blank one with the next that are `stored`."""
        self._is_exact, *flags = next(arrays).tolist()
        for is_steady in flags:
            plain, own, (errors, shares, peaks) = next(arrays), next(arrays), next(arrays).tolist()
            self._inputs.append(_Input(plain, own, errors, shares, peaks, is_steady))
        return self

    def of_inputs(self, numbers: Sequence[int]) -> Spread:
        spread = copy.copy(self)
        spread._inputs = [self._inputs[number] for number in numbers]
        return spread

    def around(self, plain: Array) -> Spread:
        """Of one input, the same spread about other values."""
        spread = copy.copy(self)
        spread._inputs = [replace(self._inputs[0], plain=plain)]
        return spread

    def in_total(self) -> Spread:
        """One that does not hold single values to their own spreads."""
        spread = copy.copy(self)
        spread.by_value = False
        return spread

    def widened_by(self, other: Spread) -> Spread:
        """With each value's spread from the other, where that is larger."""
        spread = copy.copy(self)
        spread._inputs = [
            replace(mine, own=np.maximum(mine.own, its.own))
            for mine, its in zip(self._inputs, other._inputs, strict=True)
        ]
        return spread

    def share(self, number: int, actual: Array) -> float:
        """One input's squared error, in units of each value's spread."""
        if number >= len(self._inputs) or actual.shape != self._inputs[number].plain.shape:
            return math.inf
        each = self._inputs[number]
        error = self._error(actual, each.plain, each)
        return _total(error / np.where(each.own > 0, each.own, 1))

    def leeways(self, actual: Sequence[Array]) -> list[Leeway]:
        """What later runs may give on each input, once these outputs have been judged.

        A run is wrong if its error alone would have failed all the inputs together.
        """
        most = self.agreement(actual).limit ** 2 * sum(x.size for x in self.plain)
        # Rare jumps of many steps, which a quantized model has, would show over millions of runs.
        is_fine = self.by_value and not self._step and is_float(actual[0].dtype)
        spreads = self._with_peers(actual) if is_fine else [np.array(np.inf)] * len(actual)
        leeways = []
        for each, values, spread in zip(self._inputs, actual, spreads, strict=True):
            low = high = each.plain
            if not each.is_steady:
                low, high, spread = (np.full(values.shape, x) for x in (-np.inf, np.inf, np.inf))
            elif not np.isfinite(each.own).all():
                # What is out of range must stay as the device first gave it.
                held = np.where((each.own < 0) & self._is_as_far(values, low), values, low)
                low, high = (np.where(each.own == np.inf, x, held) for x in (-np.inf, np.inf))
            leeways.append(Leeway(low, high, most, self.is_index, VALUE_LIMIT * np.abs(spread)))
        return leeways

    def ranges(self) -> list[tuple[Array, Array]]:
        """On each input, the least and greatest that each value may be on its own."""
        ranges = []
        spreads = [x.own for x in self._inputs] if self.is_index else self._with_peers(self.plain)
        for each, spread in zip(self._inputs, spreads, strict=True):
            room = np.where(np.isfinite(spread), VALUE_LIMIT * spread, np.inf)
            middle = np.where(np.isfinite(room), each.plain.astype(np.float64), 0)
            ranges.append((middle - room, middle + room))
        return ranges

    def agreement(self, actual: Sequence[Array], saved: Sequence[Array] = ()) -> Agreement:
        """Against the reference, or against `saved` outputs, which have a spread of their own."""
        wanted = saved or self.plain
        actual = [
            x if each.is_steady else y
            for x, y, each in zip(actual, wanted, self._inputs, strict=True)
        ]
        errors = list(map(self._error, actual, wanted, self._inputs))
        zeros = map(self._error, map(self._zeros, wanted), wanted, self._inputs)
        signals = [x if math.isfinite(_total(x)) else x[np.isfinite(x)] for x in zeros]
        runs, both = np.array([each.errors for each in self._inputs]), 2 if saved else 1
        unseen = (_UNSEEN_INDEX if self.is_index else _UNSEEN_STEP * self._step**2) * (
            not self._is_exact
        )
        least = sum(_total(x.judged(self._least(x.plain))) for x in self._inputs if not self._step)
        expected = (runs.mean(axis=1).sum() + unseen + least) * both
        limit = pooled_limit(runs, unseen) ** 2 * expected
        error, signal = sum(map(_total, errors)), sum(map(_total, signals))
        count = max(sum(x.size for x in wanted), 1)
        found = Agreement(
            output=self.edge.name,
            error=math.sqrt(error / count) if error < math.inf else None,
            spread=math.sqrt(expected / count),
            limit=math.sqrt(limit / count),
            blind=0 < signal <= limit or not any((x.own < np.inf).any() for x in self._inputs),
            resolution=math.sqrt(limit / signal) if 0 < signal < math.inf else None,
            **likeness(self.edge, actual, wanted),
        )
        if self.is_index or not self.by_value or not expected or found.error is None:
            return found
        return self._by_value(found, actual, wanted, errors, math.sqrt(both))

    def _by_value(
        self,
        found: Agreement,
        actual: Sequence[Array],
        wanted: Sequence[Array],
        errors: Sequence[Array],
        wider: float,
    ) -> Agreement:
        """The same with each error in units of its value's spread: one by one, and together."""
        unseen = _UNSEEN_STEP / _LEAST_STEPS**2 * bool(self._step)
        count = sum(int(np.count_nonzero(np.isfinite(x.own) & (x.own > 0))) for x in self._inputs)
        ratio = pooled_limit(np.array([each.shares for each in self._inputs]), unseen) * wider
        most = ratio * math.sqrt(count + unseen) or 1

        def measured(spreads: Sequence[Array]) -> tuple[list[Array], float, float]:
            with np.errstate(all="ignore"):
                shares = list(map(_shares, errors, spreads))
            worst = max(float(x.max(initial=0)) for x in shares) / (VALUE_LIMIT * wider)
            return shares, worst, math.sqrt(sum(map(_total, shares))) / most

        spreads = [each.own for each in self._inputs]
        shares, worst, together = measured(spreads)
        if max(worst, together) > 1:
            shares, worst, together = measured(spreads := self._with_peers(actual))
        at_peaks = 0 if self._step else self._at_peaks(errors) / wider
        together = max(together, at_peaks)
        number = max(range(len(shares)), key=lambda n: shares[n].max(initial=0))
        detail = ""
        if max(worst, together) > 1:
            at = np.unravel_index(shares[number].argmax(), shares[number].shape)
            given, right, spread = (x[number][at] for x in (actual, wanted, spreads))
            detail = (
                f"at {[int(x) for x in at]} on input {number + 1} it is {given:.9g}, where the "
                f"reference has {right:.9g} with a spread of {spread:.3g}"
            )
        signal = wanted[0].astype(np.float64) - self._zeros(wanted[0])
        typical = compare.relative(ratio * spreads[0], signal)
        return replace(
            found,
            strain=float(f"{min(max(worst, together), 1e99):.3g}"),
            detail=detail,
            blind=found.blind and not (typical is not None and typical * VALUE_LIMIT < ratio),
            resolution=min((x for x in (typical, found.resolution) if x is not None), default=None),
        )

    def _at_peaks(self, errors: Sequence[Array]) -> float:
        """The error of the largest values together, as a share of its limit.

        A wrong gain shows in those, where the rest are little but noise, as most of a GELU's are.
        """
        error = least = 0.0
        for each, own in zip(self._inputs, errors, strict=True):
            if own.shape == each.plain.shape:  # saved outputs may have another
                places = each.places
                error += _total(own.ravel()[places])
                least += _total(self._least(each.plain.ravel()[places]))
        runs = np.array([each.peaks for each in self._inputs])
        expected = runs.mean(axis=1).sum() + least
        return math.sqrt(error / expected) / pooled_limit(runs, 0) if expected else 0

    def _with_peers(self, actual: Sequence[Array]) -> list[Array]:
        own = [each.own for each in self._inputs]
        return with_peers(self.plain, own, list(map(self._least, self.plain)), actual)

    def _least(self, plain: Array) -> Array:
        """A step is the least that a value can move by, and for floats that is the last place."""
        if self._step or not is_float(plain.dtype):
            return np.full(plain.shape, self._step * _LEAST_STEPS)
        storage = self._storage(plain)
        least = np.asarray(np.abs(plain, dtype=np.float64))
        least *= storage.epsilon / 2
        least += storage.tiny / 2
        return least

    def _storage(self, plain: Array) -> FloatFormat:
        return (self._narrowed if plain.dtype == np.float32 else None) or format_of(plain.dtype)

    def _is_far(self, plain: Array) -> Array:
        if not is_float(plain.dtype):
            return np.zeros(plain.shape, bool)
        return self._storage(plain).is_far(plain)

    def _is_as_far(self, actual: Array, wanted: Array) -> Array:
        """An infinity must be one, unless the device narrows floats, or its format `saturates`."""
        is_near = actual * np.sign(wanted).astype(np.float64) >= self._storage(wanted).least_far
        return np.where(np.isinf(wanted) & (not self._saturates), actual == wanted, is_near)

    def _difference(self, actual: Array, wanted: Array) -> Array:
        if self.is_index:
            return np.asarray(actual != wanted, np.float64)
        return np.asarray(actual.astype(np.float64) - wanted)

    def _error(self, actual: Array, wanted: Array, known: _Input) -> Array:
        """Infinite for a NaN, or for a number where an infinity belongs."""
        if wanted.shape != known.own.shape:  # saved outputs may have another
            known = replace(known, own=np.zeros(wanted.shape))
        with np.errstate(all="ignore"):
            error = self._difference(actual, wanted)
            if known.is_all_judged and math.isfinite(_total(error)) and not self.is_index:
                return error
            error = np.where(np.isfinite(known.own) & np.isfinite(wanted), error, 0)
            if (is_far := (known.own < 0) & self._is_far(wanted)).any():
                error = np.where(is_far & ~self._is_as_far(actual, wanted), np.inf, error)
        return np.where(np.isnan(error), np.inf, error)

    def _zeros(self, wanted: Array) -> Array:
        return np.full_like(wanted, self.edge.zero_points[0] if self.edge.is_scaled else 0)


def _shares(errors: Array, spreads: Array) -> Array:
    shares = np.abs(errors / spreads)
    return np.asarray(shares if math.isfinite(_total(shares)) else np.where(errors == 0, 0, shares))


def _total(errors: Array) -> float:
    return float(np.vdot(errors, errors))


def wrong_form(
    runs: Sequence[Sequence[Array]],
    spreads: Sequence[Spread],
    saved: Sequence[Sequence[Array]] = (),
) -> str | None:
    every, unsteady = saved or [x.plain for x in spreads], [x.unsteady for x in spreads]
    for number, outputs in enumerate(runs):
        if len(outputs) != len(spreads):
            return f"it gave {len(outputs)} outputs, and the model has {len(spreads)}"
        for place, (array, each) in enumerate(zip(outputs, spreads, strict=True)):
            wanted = every[place][number]
            is_shaped = array.shape == wanted.shape or number in unsteady[place]
            if array.dtype != wanted.dtype or not is_shaped:
                return (
                    f"{each.edge.name} is {array.dtype}{list(array.shape)}, "
                    f"and should be {wanted.dtype}{list(wanted.shape)}"
                )
    return None
