"""Runs a model's windows on the device, and finds the shortest one that is wrong."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from npuvet.formats import kinds
from npuvet.formats.network import Edge
from npuvet.formats.steps import Plan, Step
from npuvet.formats.windows import Window, loose_ends, without
from npuvet.jobs.check.findings import Finding
from npuvet.jobs.check.trials import WholeTrial
from npuvet.judge.comparators import Pooled
from npuvet.judge.verdict import FAILURES, Verdict
from npuvet.outcome import Reason
from npuvet.precision import Precision
from npuvet.reference.answer import Answer, NoReferenceError, Plain, ReferenceOptions, cut_out
from npuvet.reference.coverage import Coverage
from npuvet.reference.extremes import Extremes
from npuvet.reference.reference_pass import ReferencePass
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.reference.window_reference import WindowReference
from npuvet.runner.runner import Runner
from npuvet.tensor import Array

Activations = Mapping[Edge, Sequence[Array]]
Item = TypeVar("Item")

# Each op is in several windows, so these get only as many inputs as come to so many activations.
_VALUES, _LEAST_VALUES_OF_A_STEP = 1 << 22, 1 << 13
_FEWEST_INPUTS, _MOST_INPUTS = 2, 16
_HELD_VALUES = 1 << 21  # of the plain runs that windows share
_FAR_OFF = 20  # dB
_CLAMPING = kinds.CLAMPS | {"HARDSWISH", "HARDSIGMOID"}
# Large operands come out of these as large results.
_LINEAR = kinds.ADDS | kinds.MOVES | kinds.CLAMPS | {"MUL", "NEG", "BATCHNORMALIZATION"}


@dataclass(frozen=True)
class _Variant:
    """One way to try a window."""

    steps: Window
    values: Activations
    shows_all: bool = False
    """Whether its inner tensors are outputs too. That may keep a compiler from fusing, but no
    later op then drowns an error."""


class WindowSearch:
    """It follows one pass of the reference, and keeps the activations that windows still need."""

    def __init__(
        self,
        plan: Plan,
        windows: Mapping[Step, Sequence[Window]],
        options: ReferenceOptions,
        runner: Runner,
        runtimes: ReferenceRuntimes,
        coverage: Coverage,
        extremes: Extremes,
    ) -> None:
        """The `windows` go by their last steps."""
        self._plan, self._runner, self._runtimes = plan, runner, runtimes
        self._coverage, self._extremes = coverage, extremes
        self._windows, self._options = windows, options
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
        self._plains: dict[Step, Sequence[Plain]] = {}
        self._dropped: set[Step] = set()
        self._last: WindowReference | None = None  # the next variant may share it
        self.finding: Finding | None = None
        """The first window that is wrong, or failing that one that was wrong only once."""
        self.far_off: Finding | None = None
        """The first that is not wrong, and yet far from what its ops give one by one."""

    def follow(self, forward: ReferencePass, answer: Answer, *, is_sound: bool) -> None:
        """Tries those that end in this step. One that is wrong alone, or in doubt, is in none."""
        end = answer.step
        if self.finding and not self.finding.is_flake:
            return
        if not is_sound or answer.unjudged:
            self._dropped.add(end)
        for edge, each in answer.plain().items():
            if edge in self._last_use:
                self._values[edge] = self._few(each)
        self._hold(end, self._few(answer.plains))
        windows = dict.fromkeys(without(x, self._dropped) for x in self._windows.get(end, ()))
        for variant in self._variants([x for x in windows if len(x) > 1]):
            if found := self._confirmed(forward, variant):
                self.finding = self.finding if found.is_flake and self.finding else found
                if not found.is_flake:
                    break
        self._last = None
        self._values = {x: each for x, each in self._values.items() if self._last_use[x] is not end}
        self._plains = {x: each for x, each in self._plains.items() if x.outputs[0] in self._values}

    def _few(self, each: Sequence[Item]) -> Sequence[Item]:
        return each[:: max(len(each) // self._inputs, 1)][: self._inputs]

    def _hold(self, step: Step, plains: Sequence[Plain]) -> None:
        """The latest steps are in the most windows."""
        if plains and step.outputs[0] in self._values:
            self._plains[step] = plains
        sizes = {x: sum(y.values[0].size for y in each) for x, each in self._plains.items()}
        while sum(sizes.values()) > _HELD_VALUES:
            oldest = next(iter(sizes))
            del sizes[oldest], self._plains[oldest]

    def _variants(self, windows: Sequence[Window]) -> Iterator[_Variant]:
        """The first window is a step with those that feed it, and is tried in more ways."""
        for window in windows[:1]:
            yield _Variant(window, self._values)
            yield _Variant(window, self._values, shows_all=True)
        yield from (_Variant(window, self._values) for window in windows[1:])
        for window in windows:
            made_up = self._made_up(window, is_shortest=window is windows[0])
            yield from (_Variant(window, operands) for operands in made_up if operands)

    def _made_up(self, window: Window, *, is_shortest: bool) -> Iterator[Activations]:
        """Operands on which an error may show that the model's own activations hide."""
        extremes, options = self._extremes, self._options
        is_norm = any(x.family in kinds.MEANS for x in window[:-1]) and not any(
            x.operation.macs for x in window
        )
        if options.arithmetic_for(window[-1]).precision is not Precision.FP32 and (
            is_shortest or is_norm
        ):
            yield extremes.sparse(window, self._values)
        if is_shortest:
            yield extremes.louder(window, self._values)
            if _is_piecewise_linear(window) or _is_on_integers(window):
                yield extremes.operands(window, self._values)

    def _confirmed(self, forward: ReferencePass, variant: _Variant) -> Finding | None:
        found, is_own = self._tried(forward, variant), variant.values is self._values
        if found is None or found.result.verdict not in FAILURES:
            if found and found.result.verdict is Verdict.PASS and is_own and not variant.shows_all:
                self._coverage.add_window(variant.steps[-1], found.result.agreements)
            if found and is_own and not self.far_off and _is_far_off(found):
                self.far_off = found
            return None
        if found.result.reason is not Reason.WRONG_VALUES and not self._is_a_valid_model(found):
            return None
        self._runner.close()  # what the device ran before must not be the cause
        if self._runner.attempt(found.trial).verdict not in FAILURES:
            return replace(found, is_flake=True)
        if not is_own:
            return replace(found, is_extreme=True)
        return replace(self._shortest(forward, variant, found), shows_all=variant.shows_all)

    def _shortest(self, forward: ReferencePass, variant: _Variant, found: Finding) -> Finding:
        """Drops what it can, in halves first, so long as the rest fails in the same way."""
        size = len(found.steps) // 2
        while size:
            start = 0
            while start < len(found.steps):
                steps = (*found.steps[:start], *found.steps[start + size :])
                shorter = self._tried(forward, replace(variant, steps=steps), regardless=True)
                if shorter and shorter.result.reason is found.result.reason:
                    found = shorter
                else:
                    start += size
            size //= 2
        return found

    def _tried(
        self, forward: ReferencePass, variant: _Variant, *, regardless: bool = False
    ) -> Finding | None:
        """The steps with their result, unless they cannot be judged as a model."""
        plan, steps, values = self._plan, variant.steps, variant.values
        computed = [step for step in steps if not step.is_shape]
        made = [edge for step in computed if not step.is_constant for edge in step.outputs]
        outputs = [x for x in (made if variant.shows_all else loose_ends(plan, steps)) if x in made]
        if not outputs:
            return None
        if not (self._last and self._last.steps == computed and self._last.values is values):
            plains = self._plains if values is self._values else {}
            self._last = WindowReference(plan, forward, computed, values, self._options, plains)
        reference = self._last
        if not (first := reference.spreads(outputs)) or any(each.unsteady for each in first):
            return None
        results = {each.edge: each.plain for each in first}
        part, inputs = cut_out(plan, steps, outputs, {**values, **results})
        trial = WholeTrial(
            name=f"the window that ends in op {computed[-1].operation.index}",
            content=part.content,
            samples=inputs,
            stateful=plan.network.is_stateful,
            outputs=outputs,
            comparator=Pooled(
                spreads=[each.of_inputs(range(len(inputs))) for each in first],
                sharpened=lambda louder: [
                    each.of_inputs(range(len(inputs)))
                    for each in reference.sharper(louder=louder).spreads(outputs) or first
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


def _is_piecewise_linear(window: Window) -> bool:
    """A clamp or a choice that is fused into the op before it may be lost, unless it is reached."""
    *first, last = window
    is_choice = last.family in kinds.JOINS and any(x.family in kinds.COMPARES for x in first)
    is_linear = all(x.operation.macs or x.family in _LINEAR | kinds.COMPARES for x in first)
    return is_linear and (is_choice or last.family in _CLAMPING)


def _is_on_integers(window: Window) -> bool:
    """A fused kernel may take those through floats. A product of two large ones would overflow."""
    families = kinds.ADDS | kinds.DIVIDES | kinds.CLAMPS | {"ABS", "NEG"}
    edges = [edge for step in window for edge in step.outputs]
    is_wide = all(edge.type in ("int32", "int64") and not edge.is_scaled for edge in edges)
    return is_wide and len(window) <= 3 and all(step.family in families for step in window)


def _is_far_off(found: Finding) -> bool:
    """Sums and quantized results are left out, since ordinary rounding moves those as far."""
    if any(x.operation.macs != 0 for x in found.steps) or any(
        x.is_scaled for x in found.trial.outputs
    ):
        return False
    return any(x.snr_db is not None and x.snr_db < _FAR_OFF for x in found.result.agreements)
