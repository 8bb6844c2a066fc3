"""Runs a model's windows on the device, and finds the shortest one that is wrong."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from npuvet.formats import kinds
from npuvet.formats.network import Edge
from npuvet.formats.steps import Plan, Step
from npuvet.formats.windows import Window, Windows, loose_ends, without
from npuvet.jobs.check.trials import Finding, WholeTrial
from npuvet.judge.comparators import Pooled
from npuvet.judge.spread import Spread
from npuvet.judge.verdict import FAILURES, Verdict
from npuvet.outcome import Reason
from npuvet.reference.answer import Answer, NoReferenceError, ReferenceOptions, cut_out
from npuvet.reference.coverage import Coverage
from npuvet.reference.extremes import Extremes
from npuvet.reference.reference_pass import ReferencePass
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.runner.runner import Runner
from npuvet.tensor import Array

Activations = Mapping[Edge, Sequence[Array]]

# Each op is in several windows, so these get only as many inputs as come to so many activations.
_VALUES, _LEAST_VALUES_OF_A_STEP = 1 << 19, 1 << 13
_FEWEST_INPUTS, _MOST_INPUTS = 2, 8
_CLAMPING = kinds.CLAMPS | {"HARDSWISH", "HARDSIGMOID"}
# Large operands come out of these as large results.
_LINEAR = kinds.ADDS | kinds.MOVES | kinds.CLAMPS | {"MUL", "BATCHNORMALIZATION"}


class WindowSearch:
    """It follows one pass of the reference, and keeps the activations that windows still need."""

    def __init__(
        self,
        plan: Plan,
        steps: Collection[Step],
        runner: Runner,
        runtimes: ReferenceRuntimes,
        coverage: Coverage,
        extremes: Extremes,
    ) -> None:
        self._plan, self._runner, self._runtimes = plan, runner, runtimes
        self._coverage, self._extremes = coverage, extremes
        self._windows = Windows(plan, steps).ending_in
        self._last_use = {
            edge: end
            for end in plan.steps
            for window in self._windows.get(end, ())
            for step in window
            for edge in (*step.inputs, *step.outputs)
        }
        sizes = (sum(edge.size for edge in step.outputs) for step in plan.steps)
        each = sum(max(size, _LEAST_VALUES_OF_A_STEP) for size in sizes)
        self._inputs = min(max(_VALUES // max(each, 1), _FEWEST_INPUTS), _MOST_INPUTS)
        self._values: dict[Edge, Sequence[Array]] = {}
        self._dropped: set[Step] = set()
        self.finding: Finding | None = None
        """The first window that is wrong, or failing that one that was wrong only once."""

    def follow(self, forward: ReferencePass, answer: Answer, *, is_sound: bool) -> None:
        """Tries those that end in this step. One that is wrong alone, or in doubt, is in none."""
        end = answer.step
        if self.finding and not self.finding.is_flake:
            return
        if not is_sound or answer.unjudged:
            self._dropped.add(end)
        for edge, each in answer.plain().items():
            if edge in self._last_use:
                self._values[edge] = each[:: max(len(each) // self._inputs, 1)][: self._inputs]
        windows = dict.fromkeys(without(x, self._dropped) for x in self._windows.get(end, ()))
        for window, values in self._with_inputs([x for x in windows if len(x) > 1]):
            if found := self._confirmed(forward, window, values):
                self.finding = self.finding if found.is_flake and self.finding else found
                if not found.is_flake:
                    break
        self._values = {x: each for x, each in self._values.items() if self._last_use[x] is not end}

    def _with_inputs(self, windows: Sequence[Window]) -> Iterator[tuple[Window, Activations]]:
        """A clamp that is fused into the op before it may be lost, and so must be reached."""
        for window in windows:
            yield window, self._values
        for window in windows[:1]:
            is_linear = all(x.operation.macs or x.family in _LINEAR for x in window[:-1])
            if window[-1].family in _CLAMPING and is_linear:
                operands = self._extremes.operands(window, self._values)
                yield from [(window, operands)] if operands else []

    def _confirmed(
        self, forward: ReferencePass, window: Window, values: Activations
    ) -> Finding | None:
        found = self._tried(forward, window, values)
        if found is None or found.result.verdict not in FAILURES:
            if found and found.result.verdict is Verdict.PASS and values is self._values:
                self._coverage.add_window(window[-1], found.result.agreements)
            return None
        if found.result.reason is not Reason.WRONG_VALUES and not self._is_a_valid_model(found):
            return None
        self._runner.close()  # what the device ran before must not be the cause
        if self._runner.attempt(found.trial).verdict not in FAILURES:
            return replace(found, is_flake=True)
        if values is not self._values:
            return replace(found, is_extreme=True)
        return self._shortest(forward, found)

    def _shortest(self, forward: ReferencePass, found: Finding) -> Finding:
        """Drops what it can, in halves first, so long as the rest fails in the same way."""
        size = len(found.steps) // 2
        while size:
            start = 0
            while start < len(found.steps):
                steps = (*found.steps[:start], *found.steps[start + size :])
                shorter = self._tried(forward, steps, self._values, regardless=True)
                if shorter and shorter.result.reason is found.result.reason:
                    found = shorter
                else:
                    start += size
            size //= 2
        return found

    def _tried(
        self,
        forward: ReferencePass,
        steps: Sequence[Step],
        values: Activations,
        *,
        regardless: bool = False,
    ) -> Finding | None:
        """The steps with their result, unless they cannot be judged as a model."""
        plan, options = self._plan, self._runner.config.reference_options()
        computed = [step for step in steps if not step.is_shape]
        ends = loose_ends(plan, steps)
        outputs = [edge for edge in ends if plan.producers[edge] in computed]
        if not outputs or all(step.is_constant for step in computed):
            return None

        def spreads(how: ReferenceOptions) -> list[Spread]:
            inner = forward.over(computed, outputs, values, how)
            for _ in inner:
                pass
            is_known = all(x in inner.values and x not in inner.doubtful for x in outputs)
            return list(map(inner.spread, outputs)) if is_known else []

        if not (first := spreads(options)) or any(each.unsteady for each in first):
            return None
        results = {each.edge: each.plain for each in first}
        part, inputs = cut_out(plan, steps, outputs, {**values, **results})
        trial = WholeTrial(
            name=f"the window that ends in op {computed[-1].operation.index}",
            content=part.content,
            samples=inputs,
            stateful=plan.network.is_stateful and any(map(forward.is_borrowed, computed)),
            outputs=outputs,
            comparator=Pooled(
                spreads=[each.of_inputs(range(len(inputs))) for each in first],
                sharpened=lambda louder: [
                    each.of_inputs(range(len(inputs)))
                    for each in spreads(options.sharper(louder=louder)) or first
                ],
            ),
            regardless=regardless,
        )
        return Finding(tuple(steps), part, trial, self._runner.attempt(trial))

    def _is_a_valid_model(self, found: Finding) -> bool:
        """The device is not to blame for a cut that no reference runtime can run either."""
        trial, names = found.trial, self._plan.network.format.reference_runtimes
        try:
            self._runtimes.run(names, trial.content, trial.samples[:1], trial.stateful)
        except NoReferenceError:
            return False
        return True
