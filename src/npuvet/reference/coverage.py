"""Adds up, step by step, how much of a model is judged and how sharply."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from npuvet.formats import kinds
from npuvet.formats.steps import Plan, Step
from npuvet.judge import compare
from npuvet.judge.verdict import Agreement, Reach
from npuvet.reference.answer import Answer


@dataclass
class Covered:
    """Steps go by their ops' indices, so that this can go from one process to another."""

    work: dict[int, int] = field(default_factory=dict)
    borrowed: dict[int, bool] = field(default_factory=dict)  # of the steps that are judged
    resolutions: dict[int, float] = field(default_factory=dict)
    windows: dict[int, float] = field(default_factory=dict)
    window_counts: Counter[int] = field(default_factory=Counter)
    turned: set[int] = field(default_factory=set)
    branches: dict[int, set[bool]] = field(default_factory=dict)

    def with_windows_of(self, other: Covered) -> Covered:
        return replace(self, windows=other.windows, window_counts=other.window_counts)

    def update(self, other: Covered) -> None:
        """With that of other steps."""
        for name, own in vars(self).items():
            own.update(getattr(other, name))


class Coverage:
    def __init__(self, plan: Plan, covered: Covered | None = None) -> None:
        self._plan, self._covered = plan, covered or Covered()

    def add(self, answer: Answer, *, is_judged: bool) -> None:
        """A step counts as judged if it is so on all of its batches."""
        step, index = answer.step, answer.step.operation.index
        if step.is_shape or step.is_constant:
            return
        if index not in self._covered.work:
            self._covered.work[index] = work_of(self._plan, answer)
            if is_judged:
                self._covered.borrowed[index] = bool(answer.reference)
        if is_judged:
            self.add_operands(answer)
        else:
            self._covered.borrowed.pop(index, None)

    def add_operands(self, answer: Answer) -> None:
        """More of them, on which a step has been judged."""
        step, index = answer.step, answer.step.operation.index
        if (found := compare.resolution(answer.expected, answer.exact)) is not None:
            self._covered.resolutions[index] = min(
                self._covered.resolutions.get(index, found), found
            )
        flag = step.operation.inputs[0] if step.family in kinds.BRANCHES else None
        if flag and flag in answer.operands:
            taken = {bool(x.all()) for x in answer.operands[flag][0]}
            self._covered.branches.setdefault(index, set()).update(taken)
        if step.family == "LOOP" and any(np.all(self._lets_it_turn(answer), axis=0)):
            self._covered.turned.add(index)

    def _lets_it_turn(self, answer: Answer) -> list[list[bool]]:
        """For a loop's count and its condition, whether they do so on each input."""
        network, count, rows = self._plan.network, len(answer.exact), []
        for edge in answer.step.operation.inputs[:2]:
            held = network.constant(edge) if edge and edge.is_constant else None
            values = (
                answer.operands[edge][0] if edge and edge in answer.operands else [held] * count
            )
            rows.append([x is None or bool((x > 0).all()) for x in values])
        return rows

    def add_window(self, end: Step, agreements: Sequence[Agreement]) -> None:
        index = end.operation.index
        self._covered.window_counts[index] += 1
        for found in (x.resolution for x in agreements if x.resolution is not None):
            self._covered.windows[index] = min(self._covered.windows.get(index, found), found)

    def reach(self, whole: Sequence[Agreement] = ()) -> Reach:
        """`whole` is the agreement of the model's outputs, if they were judged."""
        total = sum(self._covered.work.values()) or 1
        exact, borrowed = (
            sum(
                self._covered.work[index]
                for index, x in self._covered.borrowed.items()
                if x is side
            )
            for side in (False, True)
        )
        ops = [self._covered.resolutions.get(index, 0) for index in self._covered.borrowed]
        return Reach(
            exact=exact / total,
            borrowed=borrowed / total,
            unjudged=(total - exact - borrowed) / total,
            typical_op_resolution=rounded(
                statistics.median(filter(None, ops)) if any(ops) else max(ops, default=None)
            ),
            op_resolution=rounded(max(ops, default=None)),
            window_resolution=rounded(max(self._covered.windows.values(), default=None)),
            whole_resolution=coarsest(whole),
            windows=self._covered.window_counts.total(),
            not_run=(*self._branches_not_run(), *self._plan.network.left_out),
        )

    def of_the_whole(self) -> Reach:
        """Where no op is judged alone."""
        return replace(self.reach(), typical_op_resolution=None, op_resolution=None)

    def _branches_not_run(self) -> Iterator[str]:
        for step in self._plan.steps:
            operation, index = step.operation, step.operation.index
            if index not in self._covered.borrowed:
                continue
            name = f"op {index} ({operation.kind})"
            if step.family in kinds.BRANCHES and index not in self._covered.branches:
                yield f"one branch of {name}, whose condition is a constant"
            for flag in {True, False} - self._covered.branches.get(index, {True, False}):
                yield f"the {'then' if flag else 'else'} branch of {name}"
            if step.family == "LOOP" and index not in self._covered.turned:
                yield f"the body of {name}"
            if operation.inner_branches:
                yield f"perhaps a branch inside {name}"


def work_of(plan: Plan, answer: Answer) -> int:
    """A step's multiply-accumulates, or else the values that it gives."""
    step, values = answer.step, answer.size
    macs = 0 if step.is_random else step.operation.macs
    if macs is None:  # the file does not tell its sizes
        shapes = (edge.shape or () for edge in plan.weights(step))
        macs = values * max((math.prod(shape[1:]) for shape in shapes), default=1)
    return max(macs, values or sum(edge.size for edge in step.outputs), 1)


def coarsest(agreements: Iterable[Agreement]) -> float | None:
    return rounded(
        max((x.resolution for x in agreements if x.resolution is not None), default=None)
    )


def rounded(share: float | None) -> float | None:
    return None if share is None else float(f"{share:.2g}")
