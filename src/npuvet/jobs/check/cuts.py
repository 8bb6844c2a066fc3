"""Finds the shortest start of a model that is wrong, for a fault that no window holds."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from npuvet.formats.network import Form
from npuvet.formats.steps import Part, Plan
from npuvet.jobs.check.findings import Finding
from npuvet.jobs.check.trials import WholeTrial
from npuvet.judge.comparators import Pooled
from npuvet.judge.spread import Spread
from npuvet.judge.verdict import FAILURES, Result
from npuvet.reference.reference_pass import ReferencePass, Sample
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.runner.runner import Runner

_CUTS = 32  # that one pass of the reference serves
# Of the limit. These cuts see few inputs, and are many chances of a false alarm.
_GROSS = 2


@dataclass(frozen=True)
class CutSearch:
    plan: Plan
    runner: Runner
    runtimes: ReferenceRuntimes

    def first_wrong(self, samples: Sequence[Sample]) -> Finding | None:
        """None if every cut is right.

        A later op can dilute an error, so this tries cuts in order and does not bisect. A long
        model gets evenly spaced cuts first, and then closer ones before the first that is wrong.
        """
        right, wrong, finding = 0, len(self.plan.steps) + 1, None
        while wrong - right > 1:
            lengths = range(wrong - 1, right, -math.ceil((wrong - 1 - right) / _CUTS))
            for length, spreads in self.spreads(samples, lengths):
                part, trial = self._trial(samples, length, spreads)
                result = self.runner.attempt(trial)
                if result.verdict in FAILURES:
                    wrong = length
                    finding = Finding(self.plan.steps[:length], part, trial, result)
                    break
                right = length
            else:
                break
        return finding

    def grossly_wrong(
        self, samples: Sequence[Sample], cuts: Mapping[int, Sequence[Spread]]
    ) -> Finding | None:
        """Tries a few cuts of a model that seems right: pooling or an arg max can hide a fault.

        They go by their numbers of steps.
        """
        found = (self._gross(samples, n, spreads) for n, spreads in cuts.items() if spreads)
        return next(filter(None, found), None)

    def _gross(
        self, samples: Sequence[Sample], length: int, spreads: Sequence[Spread]
    ) -> Finding | None:
        part, trial = self._trial(samples, length, spreads)
        if _is_gross(self.runner.attempt(trial)):
            self.runner.close()  # what the device ran before must not be the cause
            if _is_gross(result := self.runner.attempt(trial)):
                return Finding(self.plan.steps[:length], part, trial, result)
        return None

    def spreads(
        self, samples: Sequence[Sample], lengths: Collection[int]
    ) -> Iterator[tuple[int, Sequence[Spread]]]:
        """Of the cuts with so many steps, from a pass of its own."""
        options = self.runner.config.reference_options()
        forward = ReferencePass(self.plan, samples, options, self.runtimes)
        for length, _ in enumerate(forward, start=1):
            if length in lengths and (spreads := forward.spreads_after(length)):
                yield length, spreads
            if length >= max(lengths, default=0):
                return

    def _trial(
        self, samples: Sequence[Sample], length: int, spreads: Sequence[Spread]
    ) -> tuple[Part, WholeTrial[Pooled]]:
        """The first so many steps as a model."""
        network, steps = self.plan.network, self.plan.steps[:length]
        values = dict(zip(network.inputs, zip(*samples, strict=True), strict=True))
        values |= {each.edge: tuple(each.plain) for each in spreads}
        # Inside a TFLite model the shapes stay as declared, and a runtime resizes them all.
        forms = {x: Form.of(each) for x, each in values.items() if network.format.has_open_sizes}
        part = self.plan.part(steps, outputs := [each.edge for each in spreads], forms)
        places = [network.inputs.index(edge) for edge in part.inputs]
        return part, WholeTrial(
            name=f"the model as far as op {steps[-1].operation.index}",
            content=part.content,
            samples=[[sample[place] for place in places] for sample in samples],
            stateful=network.is_stateful,
            outputs=outputs,
            # These have no second look, which a single value's spread needs.
            comparator=Pooled(spreads=[each.in_total() for each in spreads]),
        )


def _is_gross(result: Result) -> bool:
    return any(x.error and x.error > _GROSS * x.limit > 0 for x in result.agreements)
