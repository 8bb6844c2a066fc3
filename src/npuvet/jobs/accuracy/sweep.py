"""Runs all the user's inputs on the device and in both exact models, and keeps only figures."""

from __future__ import annotations

import functools
import heapq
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
from npuvet.tensor import Shape

# The device is judged on a few inputs: as many as come to so many multiply-accumulates.
_WORK, _FEWEST, _MOST = 1 << 27, 2, 8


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
        self._overall, self._quantization, self._own = (Scorer(study.scores) for _ in range(3))
        self._few, self._usual, self._worst = list[Given](), list[Kept](), list[Kept]()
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
            for place, (number, given) in enumerate(batch):
                self._add(number, given, *answers[number], *self.outcome.runs[place : place + 1])
            if progress:
                progress(batch[-1][0] + 1, len(self._roster.names))

    @property
    def kept(self) -> list[Kept]:
        """Those on which the device is furthest from exact arithmetic, and some usual ones."""
        worst = sorted(self._worst, reverse=True)
        every = {x.number: x for x in (*worst[: self._judged // 2], *self._usual, *worst)}
        return list(every.values())[: self._judged]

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
        exact, distance = self._study.real(own), Closeness()
        self._quantization.add(name, exact, wanted, truth)
        if [x.shape for x in outputs] == [x.shape for x in own]:
            actual = self._study.real(outputs)
        else:
            actual = [np.full(x.shape, np.nan) for x in own]
        self._overall.add(name, actual, wanted, truth)
        self._own.add(name, actual, exact, truth)
        for pair in zip(actual, exact, strict=True):
            distance.add(*pair)
        kept = Kept(-distance.snr_db, -number, given.quantized, outputs)
        self._few += [given] * (number in self._for_win_back)
        self._usual += [kept] * (number in self._usual_numbers)
        heapq.heappush(self._worst, kept)
        if len(self._worst) > self._judged:
            heapq.heappop(self._worst)
