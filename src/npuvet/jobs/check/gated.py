"""Holds a checked model's outputs to the user's gates, against its own exact reference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npuvet.formats.network import Edge, Ports
from npuvet.jobs.check.trials import WholeTrial
from npuvet.judge.check import ACCURACY, whole_names
from npuvet.judge.comparators import ReferenceComparator
from npuvet.judge.compare import Outputs
from npuvet.judge.losses import Likeness, Losses
from npuvet.judge.ruling import Comparator, Ruling
from npuvet.judge.scoring import Gates, Scorer, Scores, real_places
from npuvet.judge.verdict import Result, Verdict, skipped
from npuvet.outcome import Reason
from npuvet.reference.inputs import loading
from npuvet.reference.inputs.options import Inputs
from npuvet.reference.inputs.roster import Roster, roster
from npuvet.runner.runner import Runner


@dataclass(frozen=True)
class Gated:
    model: Ports
    inputs: Inputs
    gates: Gates

    def result(self, whole: WholeTrial[Any], runner: Runner, *, is_drawn: bool = False) -> Result:
        """Once the whole has its reference. Raises NpuvetError if a gate can have no figure."""
        name, reference = f"{whole.name.rpartition('/')[0]}/{ACCURACY}", whole.comparator
        if listed := runner.expectations.skipped(whole_names(name)):
            return listed
        if is_drawn or not reference.outputs(0):
            said = "it has no one reference for its outputs, so no gate can be passed"
            result = skipped(whole_names(name), Reason.NO_REFERENCE, said)
            failure = replace(result, verdict=Verdict.FAIL, reason=Reason.BELOW_GATE)
            return runner.expectations.settle(failure) if self.gates else result
        first = list(map(np.asarray, reference.outputs(0)))
        scores = Scores.among(whole.outputs, first, self.inputs.scores)
        count = len(whole.samples)
        if self.inputs.files:
            every = loading.stream(self.model, self.inputs, unbatch=True)
            known = roster(every, self.inputs, scores, self.gates)
        else:
            self.gates.require_figures(scores, has_truth=False)
            known = Roster([f"input {n + 1}" for n in range(count)], [None] * count)
        comparator = _Scored(
            reference, whole.outputs, scores, real_places(whole.outputs, first), known, self.gates
        )
        result = runner.settle(replace(whole, name=name, comparator=comparator))
        return replace(result, losses=Losses(device=comparator.likeness, truth=known.source))


@dataclass
class _Scored(Comparator):
    reference: ReferenceComparator
    edges: Sequence[Edge]
    scores: Scores | None
    places: Sequence[int]
    roster: Roster
    gates: Gates
    likeness: Likeness | None = None

    def rule(self, runs: Outputs) -> Ruling:
        scorer = Scorer(self.scores, self.places)
        for number, outputs in enumerate(runs):
            if len(outputs) != len(self.edges):
                return Ruling(Verdict.FAIL, Reason.WRONG_FORM, f"it gave {len(outputs)} outputs")
            actual, wanted = (
                [edge.real(np.asarray(x)) for edge, x in zip(self.edges, each, strict=True)]
                for each in (outputs, self.reference.outputs(number))
            )
            scorer.add(self.roster.names[number], actual, wanted, self.roster.classes[number])
        self.likeness = scorer.likeness()
        assert self.likeness is not None
        return self.gates.ruling(self.likeness)
