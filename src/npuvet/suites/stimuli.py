"""Made-up inputs for a real model, chosen so that they are valid and its answers differ."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from npuvet.formats.network import Network, Ports
from npuvet.suites.domain import ANY
from npuvet.suites.draw import Draw
from npuvet.suites.input_domains import domains, is_plain_data
from npuvet.suites.input_values import RANGES, Input, Manner
from npuvet.tensor import Array, Shape

__all__ = ["Evaluate", "Sample", "combinations", "frames", "generate", "is_plain_data", "unlike"]

Sample = Sequence[Array]
# The model's real outputs for each input, unless it cannot compute them.
Evaluate = Callable[[Sequence[Sample]], Sequence[Sequence[Array]] | None]

_TRIED = 6  # inputs, to find out whether a range suits the model
_MOST_SCOUTED = 48
_UNLIKE = 0.05  # of an output's size, by which two answers must differ to count as two
_UNPROVEN = Manner(is_bold=False)  # for a model that cannot be computed


def generate(
    network: Ports, shapes: Sequence[Shape], count: int, seed: int, evaluate: Evaluate | None
) -> list[Sample]:
    """Plain noise often drives a network to one answer. So these have structure at every scale,
    come from the range in which the answers differ most, and are picked to differ."""
    source = _Source(_inputs(network, shapes), seed, count)
    if evaluate is None:
        return source.samples(_UNPROVEN, range(count))
    tried = max(min(count, max(_TRIED, combinations(network, shapes))), 2)
    # An op whose needs are not known here, as one within a branch, may refuse what is bold.
    manners = [Manner()] * (isinstance(network, Network)) + [_UNPROVEN]
    manners.append(replace(_UNPROVEN, varies_flags=False))
    manner, answers = _first_valid(source, manners, tried, evaluate)
    best, most = manner, -1
    for kind in range(len(RANGES)):
        manner = replace(manner, kind=kind)
        if kind:
            answers = evaluate(source.samples(manner, range(tried)))
        if (found := len(unlike(answers or ()))) > most:
            best, most = manner, found
        if found > tried * 0.7:
            return source.samples(manner, range(count))
    candidates = range(max(count, min(3 * count, _MOST_SCOUTED)))
    scouted = source.samples(best, candidates[:_MOST_SCOUTED]) if most > 0 else []
    chosen = unlike(evaluate(scouted) or ()) if scouted else []
    return source.samples(best, list(dict.fromkeys([*chosen, *candidates]))[:count])


def frames(network: Ports, shapes: Sequence[Shape], seed: int) -> Callable[[int, int], Array]:
    """Gives valid values for the input at a place, other ones for each number."""
    inputs = _inputs(network, shapes)

    def frame(place: int, number: int) -> Array:
        draw = Draw(f"{seed} frame {number} {place}")
        return inputs[place].drawn(draw, _UNPROVEN, number, is_first=False)

    return frame


def combinations(network: Ports, shapes: Sequence[Shape]) -> int:
    """How many inputs it takes for the model's flags to have each combination of their values."""
    return math.prod(radix for each in _inputs(network, shapes) for radix in each.radices)


def _inputs(network: Ports, shapes: Sequence[Shape]) -> list[Input]:
    found = domains(network, shapes) if isinstance(network, Network) else {}
    pairs = zip(network.inputs, shapes, strict=True)
    return [Input(edge, tuple(shape), found.get(edge, ANY)) for edge, shape in pairs]


@dataclass(frozen=True)
class _Source:
    inputs: Sequence[Input]
    seed: int
    count: int

    def samples(self, manner: Manner, numbers: Iterable[int]) -> list[Sample]:
        """A sample's data follows from its number, and its flags from its turn among these."""
        return [self._sample(manner, number, turn) for turn, number in enumerate(numbers)]

    def _sample(self, manner: Manner, number: int, turn: int) -> Sample:
        settings, sample = iter(self._settings(turn)), []
        for place, each in enumerate(self.inputs):
            draw = Draw(f"{self.seed} {manner.kind} {number} {place}")
            own = [next(settings) for _ in each.radices]
            if own and manner.varies_flags:
                sample.append(each.set_to(own))
            else:
                sample.append(each.drawn(draw, manner, turn, is_first=not number))
        return sample

    def _settings(self, turn: int) -> list[int]:
        """The number of each flag's value. The turns count through every combination, and all
        flags move at each turn, so that a few inputs already give each flag each value."""
        radices = [radix for each in self.inputs for radix in each.radices]
        longest = max(radices, default=1)
        (lap, step), laps = divmod(turn, longest), 1
        draw, settings = Draw(f"{self.seed} flags {lap}"), []
        for place, radix in enumerate(radices):
            ahead = 0
            if place != radices.index(longest):
                is_reached = laps * longest < self.count
                ahead = lap // laps if is_reached or not lap else draw.choice(range(radix))
                laps *= radix
            settings.append((step + ahead) % radix)
        return settings


def _first_valid(
    source: _Source, manners: Sequence[Manner], tried: int, evaluate: Evaluate
) -> tuple[Manner, Sequence[Sequence[Array]] | None]:
    """The first manner of drawing for which the model has answers, and those."""
    refused: list[Array] = []
    for manner in manners:
        samples = source.samples(manner, range(tried))
        arrays = [array for sample in samples for array in sample]
        is_new = not refused or not all(map(np.array_equal, arrays, refused))
        if is_new and (answers := evaluate(samples)) is not None:
            return manner, answers
        refused = arrays
    return _UNPROVEN, None


def unlike(answers: Sequence[Sequence[Array]], enough: int = _MOST_SCOUTED) -> list[int]:
    """The places of the answers that are numbers or a mask's -inf, and differ from all before."""
    kept: list[int] = []
    for number, outputs in enumerate(answers):
        is_valid = all((output < np.inf).all() for output in outputs)
        if is_valid and all(any(map(_differ, outputs, answers[other])) for other in kept):
            kept.append(number)
        if len(kept) == enough:
            break
    return kept


def _differ(a: Array, b: Array) -> bool:
    if a.shape != b.shape or not np.array_equal(np.isinf(a), np.isinf(b)):
        return True
    a, b = (x[np.isfinite(x)] for x in (a, b))
    return bool(np.linalg.norm(a - b) > _UNLIKE * max(np.linalg.norm(a), np.linalg.norm(b)))
