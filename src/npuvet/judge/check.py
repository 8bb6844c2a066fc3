"""The results of checking real models: their ids, and the verdict on each model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

from npuvet.formats.network import Ports
from npuvet.formats.steps import Step
from npuvet.judge.run import Run, tallied
from npuvet.judge.steps import Stepping
from npuvet.judge.summary import Summary
from npuvet.judge.verdict import FAILURES, UNTESTED, Names, Reach, Result, Verdict
from npuvet.outcome import Reason
from npuvet.printable import quoted

# What a result of a model is about, where it is not about one op.
WHOLE, STEPS, EXPECT, ACCURACY = WHOLES = "whole", "steps", "expect", "accuracy"
NO_REFERENCE = "none"
ONE_INPUT = "One input cannot show an output that is stale. Give two or more."


def is_failure(result: Result) -> bool:
    """Whether the device gets it wrong every time, be that news or not."""
    return (result.observed or result.verdict) in FAILURES


def is_wrong(result: Result) -> bool:
    return is_failure(result) or result.verdict is Verdict.FLAKE


@dataclass(frozen=True, kw_only=True, repr=False)
class ModelResult(Summary):
    path: str
    results: Sequence[Result]
    """One for each op, then one for the whole model, and perhaps others that are of the whole."""
    culprit: str | None = None
    """The folder in which the first wrong op was saved."""

    @property
    def ops(self) -> list[Result]:
        return [result for result in self.results if result.op not in WHOLES]

    @property
    def wholes(self) -> list[Result]:
        return [result for result in self.results if result.op in WHOLES]

    @property
    def fallen_back(self) -> list[Result]:
        return [result for result in self.ops if result.verdict is Verdict.UNSUPPORTED]

    @property
    def warnings(self) -> list[str]:
        return [warning for result in self.results for warning in result.warnings]

    @property
    def reach(self) -> Reach | None:
        """How much of it was judged. A run that an older release stored does not tell."""
        return next((result.reach for result in self.wholes if result.reach), None)

    @property
    def window(self) -> tuple[int, ...]:
        """The indices of the shortest run of ops that is wrong, though each is right alone."""
        return next((result.window for result in self.wholes if result.window), ())

    @property
    def is_plain_pass(self) -> bool:
        """Whether nothing about its pass needs a reader's eye."""
        is_partial = self.fallen_back or (self.reach and self.reach.not_run)
        return self.verdict is Verdict.PASS and not (is_partial or self.warnings)

    @property
    def first_wrong_op(self) -> int | None:
        """Its index in the file. An op that only flaked is not to blame."""
        return next((result.op_index for result in self.results if is_failure(result)), None)

    @property
    def stepping(self) -> Stepping | None:
        return next((result.stepping for result in self.wholes if result.stepping), None)

    @property
    def first_wrong_step(self) -> int | None:
        """Of a model that was fed its own state. The prefill is step 0."""
        return self.stepping.first_wrong_step if self.stepping else None

    @property
    def ok(self) -> bool:
        """Whether it was tested, and all was as expected."""
        return self.verdict not in UNTESTED and not any(x.unexpected for x in self.results)

    def _lines(self) -> list[str]:
        return [f"{self.verdict.upper()} {self.path}", *self.warnings]

    def _causes(self) -> Sequence[Result]:
        if self.verdict in UNTESTED:
            return [x for x in (*self.wholes, *self.ops) if x.verdict in UNTESTED]
        return [result for result in self.results if result.unexpected]

    @property
    def verdict_on_device(self) -> Verdict:
        """As if there were no gates."""
        results = [x for x in self.results if x.reason is not Reason.BELOW_GATE]
        return replace(self, results=results).verdict

    @property
    def verdict(self) -> Verdict:
        """A model passes only if the device took some of it, and could run it whole."""
        if news := [result.verdict for result in self.results if result.unexpected]:
            worst = next((verdict for verdict in news if verdict in FAILURES), news[0])
            return Verdict.FAIL if worst is Verdict.UNSUPPORTED else worst
        if known := next(filter(is_wrong, self.results), None):
            return known.verdict
        verdicts = [result.verdict for result in self.results]
        if not self.wholes:
            return Verdict.SKIP
        if self.wholes[0].verdict is Verdict.UNSUPPORTED:
            return Verdict.UNSUPPORTED
        if untested := [
            x.verdict for x in self.wholes if x.op in (STEPS, ACCURACY) and x.verdict in UNTESTED
        ]:
            return untested[0]
        if Verdict.PASS not in verdicts:
            return Verdict.UNSUPPORTED if Verdict.UNSUPPORTED in verdicts else Verdict.SKIP
        # An op that nothing could judge might be wrong, unless the saved outputs vouch for it.
        unjudged = any(result.reference == NO_REFERENCE for result in self.ops)
        vouched = any(x.op == EXPECT and x.verdict not in UNTESTED for x in self.wholes)
        return Verdict.SKIP if unjudged and not vouched else Verdict.PASS


@dataclass(frozen=True, kw_only=True, repr=False)
class Check(Run):
    command: ClassVar[str] = "check"

    paths: Mapping[str, str] = field(default_factory=dict)
    """Each model's path, by the name with which its results' ids start."""
    culprits: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def models(self) -> list[ModelResult]:
        by_name: dict[str, list[Result]] = {name: [] for name in self.paths}
        for result in self.results:
            parts = 1 if result.op in WHOLES else 2
            by_name[result.case.rsplit("/", parts)[0]].append(result)
        return [
            ModelResult(
                path=self.paths[name],
                results=sorted(results, key=_place),
                culprit=self.culprits.get(name),
            )
            for name, results in by_name.items()
        ]

    @property
    def tally(self) -> str:
        """Of its models."""
        return tallied(model.verdict for model in self.models)

    @property
    def exit_status(self) -> int:
        status = super().exit_status
        return status or (2 if all(model.verdict in UNTESTED for model in self.models) else 0)


def _place(result: Result) -> tuple[int, int]:
    return (1, WHOLES.index(result.op)) if result.op in WHOLES else (0, result.op_index or 0)


def op_id(name: str, step: Step) -> str:
    return f"{name}/{step.operation.index}/{quoted(step.operation.kind)}"


def part_name(name: str, part: Ports) -> str:
    return f"{name}:{quoted(part.label)}" if part.label else name


def op_names(name: str, step: Step) -> Names:
    dtype = next((edge.type for edge in (*step.inputs, *step.outputs) if edge.type), "unknown")
    operation = step.operation
    place = {"op_index": operation.index, "name": operation.name}
    return {"case": op_id(name, step), "op": operation.kind, "dtype": dtype, **place}


def whole_names(case: str, dtype: str = "") -> Names:
    """Of an id that ends in one of `WHOLES`."""
    return {"case": case, "op": case.rpartition("/")[2], "dtype": dtype or "unknown"}
