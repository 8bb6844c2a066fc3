"""Runs all the user's inputs on the device and in both exact models, and keeps only figures."""

from __future__ import annotations

import functools
import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from npuvet.formats.content import Content
from npuvet.judge.agreement import Closeness
from npuvet.judge.losses import Losses
from npuvet.judge.scoring import Scorer
from npuvet.link.device import Device
from npuvet.link.matching import content_for
from npuvet.outcome import Ending, Outcome
from npuvet.reference.accuracy.feeding import Given
from npuvet.reference.accuracy.study import LAYER_INPUTS, Study, spaced
from npuvet.reference.inputs.roster import Roster
from npuvet.reference.reference_pass import Sample
from npuvet.tensor import Array, Shape

# The device is judged on a few inputs: as many as come to so many multiply-accumulates.
_WORK, _FEWEST, _MOST = 1 << 27, 2, 8
_MOST_DISTANCES = 12  # past which not each output's worst input is among them


@dataclass(frozen=True, order=True)
class Kept:
    """An input on which the device is to be judged."""

    error: float
    number: int
    """Negated, so that the first of those that are as far off is kept."""
    sample: Sample = field(compare=False)
    outputs: Sample = field(compare=False)
    """What the device gave."""


class Sweep:
    def __init__(self, study: Study, roster: Roster, device: Device, *, has_shapes: bool) -> None:
        self._study, self._roster, self._device = study, roster, device
        self.has_shapes, count = has_shapes, len(roster.names)
        self._by_layer, self._for_win_back = (
            spaced(count, most) for most in (LAYER_INPUTS, study.win_back_inputs)
        )
        self._judged = max(min(_WORK // study.work, _MOST), _FEWEST)
        self._usual_numbers = spaced(count, self._judged // 2 + 1)
        self._overall, self._quantization, self._own = (
            Scorer(study.scores, study.places) for _ in range(3)
        )
        self._few, self._usual = list[Given](), list[Kept]()
        self._worst: dict[object, list[Kept]] = defaultdict(list)  # a heap for each distance
        self.last_batch = ""
        self._loaded: Content | None = None
        self._content = functools.lru_cache(1)(self._content_for)
        self.outcome = Outcome()
        """Of the device's last batch. After one that gave no outputs, it gets no more."""

    def run(self, progress: Callable[[int, int], None] | None) -> None:
        study = self._study
        for batch in study.batches():
            is_sent = self.outcome.ending is Ending.DONE
            if is_sent:  # it works while the host computes
                self._submit([given.quantized for _, given in batch])
            answers: dict[int, tuple[Sample, Sample]] = {}
            for by_layer in (True, False):
                if part := {n: x for n, x in batch if (n in self._by_layer) is by_layer}:
                    found = study.answers(list(part.values()), by_layer=by_layer)
                    answers.update(zip(part, found, strict=True))
            if is_sent:
                self.outcome = self._device.collect()
                names = (self._roster.names[number] for number, _ in (batch[0], batch[-1]))
                self.last_batch = " to ".join(names)
            for place, (number, given) in enumerate(batch):
                self._add(number, given, *answers[number], *self.outcome.runs[place : place + 1])
            if progress:
                progress(batch[-1][0] + 1, len(self._roster.names))

    @property
    def kept(self) -> list[Kept]:
        """Those on which the device is furthest from exact arithmetic, and some usual ones."""
        firsts, *others = itertools.zip_longest(
            *(sorted(x, reverse=True) for x in self._worst.values())
        )
        worst = {x.number: x for x in sorted(firsts, reverse=True)[:_MOST_DISTANCES]}
        more = itertools.chain(*others[: self._judged // 2 - 1], self._usual, *others)
        every = worst | {x.number: x for x in more if x}
        return list(every.values())[: max(self._judged, len(worst))]

    def losses(self) -> Losses:
        has_run = self.outcome.ending is Ending.DONE
        return replace(
            self._study.losses(self._few),
            overall=self._overall.likeness() if has_run else None,
            quantization=self._quantization.likeness(),
            device=self._own.likeness() if has_run else None,
            float_model=self._study.source.name,
            truth=self._roster.source,
        )

    def _submit(self, samples: Sequence[Sample]) -> None:
        content = self._content(frozenset(tuple(x.shape for x in each) for each in samples))
        is_stateful = self._study.quantized.network.is_stateful
        model = None if content is self._loaded and not is_stateful else content
        self._device.submit(model, samples, regardless=True, anew=is_stateful, keeps=True)
        self._loaded = content

    def _content_for(self, shapes: frozenset[tuple[Shape, ...]]) -> Content:
        like = [[np.broadcast_to(0, shape) for shape in each] for each in shapes]
        target, network = self._device.connection.target, self._study.quantized.network
        return content_for(target, network, like, is_asked=self.has_shapes)

    def _add(
        self, number: int, given: Given, own: Sample, wanted: Sample, outputs: Sample = ()
    ) -> None:
        name, truth = self._roster.names[number], self._roster.classes[number]
        exact = self._study.real(own)
        self._quantization.add(name, exact, wanted, truth)
        if [x.shape for x in outputs] == [x.shape for x in own]:
            actual = self._study.real(outputs)
        else:
            actual = [np.full(x.shape, np.nan) for x in own]
        self._overall.add(name, actual, wanted, truth)
        self._own.add(name, actual, exact, truth)
        self._few += [given] * (number in self._for_win_back)
        kept = Kept(0, -number, given.quantized, outputs)
        self._usual += [kept] * (number in self._usual_numbers)
        for place, pair in enumerate(zip(actual, exact, strict=True)):
            for kind, distance in enumerate(_distances(*pair)):
                heap = self._worst[place, kind]
                heapq.heappush(heap, replace(kept, error=distance))
                if len(heap) > self._judged // 2:
                    heapq.heappop(heap)


def _distances(actual: Array, exact: Array) -> tuple[float, float]:
    """The error's share of the whole output, and its mean share of each value. Large values drown
    small ones in the first, and values near zero make the second noisy."""
    sums = Closeness()
    sums.add(actual, exact)
    shares = np.abs(actual - exact) / (np.abs(actual) + np.abs(exact))
    return 10 ** (-sums.snr_db / 20), float(np.nansum(shares)) / max(shares.size, 1)
