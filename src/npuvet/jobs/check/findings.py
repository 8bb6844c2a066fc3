"""A part of a model that is wrong though each of its ops is right alone, and how that is told."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from npuvet.formats.steps import Part, Plan, Step
from npuvet.jobs.check.trials import EXTREME, HYBRID, WholeTrial
from npuvet.judge.comparators import Pooled
from npuvet.judge.verdict import Result
from npuvet.outcome import Reason
from npuvet.store.culprit import Culprit

_SHOWN = "this shows only with the window's inner tensors as outputs too"
_LISTED = 12


@dataclass(frozen=True)
class WrongPart:
    """A finding as the whole's result tells it. It can go from one process to another."""

    result: Result
    note: str
    is_flake: bool
    op_index: int
    window: tuple[int, ...]
    culprit: Culprit | None


@dataclass(frozen=True)
class Finding:
    """Steps that were run as a model of their own, and what came of it."""

    steps: Sequence[Step]
    part: Part
    trial: WholeTrial[Pooled]
    result: Result
    is_flake: bool = False
    is_extreme: bool = False
    """Whether it was given operands that reach its limits, and not the model's own."""
    shows_all: bool = False
    """Whether its inner tensors were outputs too."""

    @property
    def first_wrong(self) -> Step:
        """The first whose result is seen to be wrong."""
        wrong = {each.output for each in self.result.agreements if each.is_wrong and self.shows_all}
        for step in self.steps:
            if not wrong.isdisjoint(edge.name for edge in step.outputs):
                return step
        return next((x for x in reversed(self.steps) if not x.is_shape), self.steps[-1])

    def told(self, plan: Plan, *, allows_hybrid: bool, is_kept: bool) -> WrongPart:
        """It has a culprit if that `is_kept`."""
        trial = self.trial
        expected = list(zip(*(each.plain for each in trial.comparator.spreads), strict=True))
        runs = {"inputs": trial.samples, "expected": expected, "actual": trial.outcome.runs}
        return WrongPart(
            self.result,
            self._note(plan, allows_hybrid),
            self.is_flake,
            self.first_wrong.operation.index,
            tuple(step.operation.index for step in self.steps),
            Culprit.of(self.part, plan.network.format, trial.outputs, runs) if is_kept else None,
        )

    def _note(self, plan: Plan, allows_hybrid: bool) -> str:
        steps, said = self.steps, self.result.diagnosis
        last = _named(self.first_wrong)
        if len(steps) == 1:
            where = (
                "on the CPU, to which it falls back"
                if not self.trial.outcome.on_device
                else "by more than rounding is likely to explain"
            )
            return f"op {last} is wrong alone, {where}: {said}"
        if self.is_flake:
            return f"op {last} was wrong once, in the window {listed(steps)}: {said}"
        notes = [EXTREME] * self.is_extreme + [_SHOWN] * self.shows_all
        if not allows_hybrid and self.result.reason is Reason.WRONG_VALUES:
            notes += [HYBRID] * any(
                plan.may_be_hybrid(x) and not x.operation.is_hybrid for x in steps
            )
        is_last = self.first_wrong is steps[-1] or not self.shows_all
        when = "after the ops before it" if is_last else "among other ops"
        opening = f"op {last} is the first that is wrong, and only {when}"
        return "\n".join([opening, f"the shortest wrong window: {listed(steps)}", said, *notes])


def listed(steps: Sequence[Step]) -> str:
    if len(steps) <= _LISTED:
        return ", ".join(map(_named, steps))
    return f"{len(steps):,} ops from {_named(steps[0])} to {_named(steps[-1])}"


def _named(step: Step) -> str:
    return f"{step.operation.index} ({step.operation.kind})"
