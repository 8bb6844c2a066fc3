"""A model under check on one device: what is asked of it, and what all its trials share."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from npuvet.files import StrPath
from npuvet.formats.content import Content
from npuvet.formats.steps import Step
from npuvet.formats.windows import Window, Windows
from npuvet.jobs.check.findings import Finding, WrongPart
from npuvet.jobs.check.gated import Gated
from npuvet.judge.check import WHOLE, op_id, whole_names
from npuvet.judge.compare import Outputs
from npuvet.link.execution import execute
from npuvet.reference.answer import Answer
from npuvet.reference.cache import Cache
from npuvet.reference.draws import without_draws
from npuvet.reference.extremes import Extremes
from npuvet.reference.preparation import PreparedModel
from npuvet.reference.reference_pass import ReferencePass, Sample, batches
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.runner.runner import Runner


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What is asked of one model."""

    ids: Collection[str]
    """Of the results that are wanted."""
    is_partial: bool = False
    """Whether the user picked some of its ops, so that the whole is not run."""
    expect: Sequence[StrPath] = ()
    seed: int = 0
    has_shapes: bool = False
    """Whether the user gave sizes to its free axes."""
    note: str = ""
    """For the report, on which of its ops are wanted."""
    is_brief: bool = False
    """Whether each op alone on its own activations, and the whole, are enough."""
    on_op: Callable[[Answer, Outputs], None] | None = None
    """Gets what the device gives for each op alone."""
    gated: Gated | None = None
    cache: Cache | None = None

    @property
    def needs_whole(self) -> bool:
        """Whether any result rests on the reference for the model's outputs."""
        return bool(not self.is_partial or self.expect or self.gated)


class Subject:
    def __init__(
        self, prepared: PreparedModel, scope: Scope, runner: Runner, runtimes: ReferenceRuntimes
    ) -> None:
        self.given = prepared.samples
        self.prepared, self.draws = without_draws(prepared, runtimes)
        self.scope, self.runner, self.runtimes = scope, runner, runtimes
        self.options = replace(runner.config.reference_options(), cache=scope.cache)
        self.name = f"{prepared.name}/{WHOLE}"
        self.listed = runner.expectations.skipped(whole_names(self.name))
        """The whole's result, if the user has it skipped."""
        self.ids, plan = set(scope.ids), self.prepared.plan
        self.wanted = {step for step in plan.steps if op_id(prepared.name, step) in self.ids}
        constants = ReferencePass(plan, [], runner.config.reference_options(0), runtimes)
        self.extremes = Extremes(plan, constants.constant, scope.seed)

    @cached_property
    def windows(self) -> Mapping[Step, Sequence[Window]]:
        return Windows(self.prepared.plan, self.wanted).ending_in

    def passes(self, only_bounded: Collection[Step] | None = None) -> Iterator[ReferencePass]:
        """One for each batch of inputs. With bounds for only some steps, it has no noisy runs."""
        plan, options = self.prepared.plan, self.options
        if only_bounded is not None:
            options = replace(options, noisy_runs=0, bounded=True)
        for batch in batches(plan, self.prepared.samples, self.options.noisy_runs):
            yield ReferencePass(plan, batch, options, self.runtimes, self.on_device, only_bounded)

    def on_device(self, content: Content, runs: Sequence[Sample]) -> Outputs:
        stateful = self.prepared.network.is_stateful
        return execute(self.runner.device, content, runs, stateful=stateful, regardless=True).runs

    def told(self, finding: Finding, *, is_kept: bool) -> WrongPart:
        return finding.told(self.prepared.plan, allows_hybrid=self.options.hybrid, is_kept=is_kept)
