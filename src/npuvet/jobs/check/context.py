"""Finds the shortest start of a model that is wrong, for a fault that no window holds."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from npuvet.formats.network import Form
from npuvet.formats.steps import Part, Plan
from npuvet.formats.windows import loose_ends
from npuvet.jobs.check.trials import Finding, WholeTrial
from npuvet.judge.comparators import Pooled
from npuvet.judge.verdict import FAILURES, Result
from npuvet.reference.reference_pass import ReferencePass, Sample
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.runner.runner import Runner

_CUTS = 32  # that one pass of the reference serves
_SCOUTING_CUTS = 4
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
            for length, part, trial in self._cuts(samples, lengths):
                result = self.runner.attempt(trial)
                if result.verdict in FAILURES:
                    wrong = length
                    finding = Finding(self.plan.steps[:length], part, trial, result)
                    break
                right = length
            else:
                break
        return finding

    def grossly_wrong(self, samples: Sequence[Sample]) -> Finding | None:
        """Tries a few cuts of a model that seems right: pooling or an arg max can hide a fault."""
        last = len(self.plan.steps) - 1
        if last < 2:
            return None
        lengths = range(last, 1, -math.ceil(last / _SCOUTING_CUTS))
        for length, part, trial in self._cuts(samples, lengths):
            if _is_gross(self.runner.attempt(trial)):
                self.runner.close()  # what the device ran before must not be the cause
                if _is_gross(result := self.runner.attempt(trial)):
                    return Finding(self.plan.steps[:length], part, trial, result)
        return None

    def _cuts(
        self, samples: Sequence[Sample], lengths: range
    ) -> Iterator[tuple[int, Part, WholeTrial[Pooled]]]:
        """The first so many steps as a model."""
        plan, network = self.plan, self.plan.network
        forward = ReferencePass(
            plan, samples, self.runner.config.reference_options(), self.runtimes
        )
        given = {edge: Form.of(forward.values[edge][0]) for edge in network.inputs}
        for length, answer in enumerate(forward, start=1):
            if length not in lengths:
                continue
            ends = loose_ends(plan, plan.steps[:length])
            outputs = [x for x in ends if x in forward.values and x not in forward.doubtful]
            if outputs:
                # Inside a TFLite model the shapes stay as declared, and a runtime resizes them all.
                forms = given | {edge: Form.of(forward.values[edge][0]) for edge in outputs}
                forms = forms if network.format.has_open_sizes else {}
                part = plan.part(plan.steps[:length], outputs, forms)
                places = [network.inputs.index(edge) for edge in part.inputs]
                trial = WholeTrial(
                    name=f"the model as far as op {answer.step.operation.index}",
                    content=part.content,
                    samples=[[sample[place] for place in places] for sample in samples],
                    stateful=network.is_stateful,
                    outputs=outputs,
                    # These have no second look, which a single value's spread needs.
                    comparator=Pooled(spreads=[forward.spread(x).in_total() for x in outputs]),
                )
                yield length, part, trial
            if length == lengths[0]:
                return


def _is_gross(result: Result) -> bool:
    return any(x.error and x.error > _GROSS * x.limit > 0 for x in result.agreements)
