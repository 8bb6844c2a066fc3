"""Tries one case on a device and judges what comes back."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Protocol

from npuvet.errors import SpecError
from npuvet.formats.model import InexpressibleError, Model
from npuvet.graph import Graph
from npuvet.judge import compare
from npuvet.judge.comparators import Bounded
from npuvet.judge.diagnosis.evidence import Evidence
from npuvet.judge.diagnosis.explain import gather
from npuvet.judge.ruling import Comparator, Ruling, decide
from npuvet.judge.verdict import Mismatch, Names, Result, Verdict, skipped
from npuvet.link.device import Device
from npuvet.outcome import Outcome, Reason
from npuvet.precision import OutOfRangeError
from npuvet.reference.graph_comparator import GraphComparator
from npuvet.runner.config import RunConfig
from npuvet.suites.built_case import BuiltCase
from npuvet.suites.case import Case
from npuvet.suites.graphs.case import GraphCase
from npuvet.suites.pack import PackCase
from npuvet.tensor import as_declared


class Trial(Protocol):
    """A case, or a real model or a part of one."""

    name: str
    outcome: Outcome  # of its last attempt

    def attempt(self, device: Device) -> Result: ...


def named(case: Case) -> Names:
    return {"case": case.id, "op": case.op, "dtype": case.recipe.dtype.value}


class CaseTrial:
    """A built case, which can be tried more than once."""

    def __init__(self, case: Case, config: RunConfig) -> None:
        started = time.monotonic()
        self.case, self.name, self._config = case, case.id, config
        self.built: BuiltCase = config.build(case)
        self.outcome = Outcome()
        self.mismatch: Mismatch | None = None  # of its last attempt
        self._preparing_seconds = time.monotonic() - started

    @cached_property
    def model(self) -> Model:
        started = time.monotonic()
        model = self._config.model(self.case, self.built.graph)
        self._preparing_seconds += time.monotonic() - started
        return model

    def attempt(self, device: Device) -> Result:
        started = time.monotonic() - self._preparing_seconds
        try:
            model = self.model
        except InexpressibleError as error:
            return skipped(named(self.case), Reason.NO_MODEL, str(error))
        self._submit(device, model, self.built.graph)
        comparator = self._comparator(device)  # while the device works
        return self._ruled(_collected(device, model, self.built.graph), comparator, started)

    def ruled_on(self, outcome: Outcome, device: Device, seconds: float) -> Result:
        """For its share of a pack's outcome, and of that pack's time."""
        started = time.monotonic() - self._preparing_seconds - seconds
        return self._ruled(outcome, self._comparator(device), started)

    def _ruled(self, outcome: Outcome, comparator: Comparator, started: float) -> Result:
        self.outcome = outcome
        ruling = decide(self.outcome, comparator, no_fallback=True)
        self.mismatch = ruling.mismatch
        counters = {name: float(f"{value:.4g}") for name, value in self.outcome.counters.items()}
        return ruling.result(self.outcome, started, **named(self.case), counters=counters)

    def prepare(self) -> None:
        """Computes what it will be held to. Raises InexpressibleError."""
        _ = self.model, self.expected

    def _submit(self, device: Device, model: Model, graph: Graph) -> None:
        runs = list(map(model.inputs, self.built.runs))
        each = sum(math.prod(x.shape) * x.dtype.numpy.itemsize for x in graph.outputs)
        most = None if graph.free else each * len(runs)
        device.submit(model.content, runs, output_bytes=most, anew=model.is_stateful)

    def _comparator(self, device: Device) -> Comparator:
        return Bounded(
            expected=self.expected,
            exact=self.built.exact,
            tolerance=self._config.tolerance,
            precision=self._config.arithmetic.precision,
        )

    def require_sound_spec(self) -> None:
        """Raises SpecError if its last attempt showed a mistake in a spec or in its source."""
        if self.outcome.reason is Reason.SPEC_MISTAKE and (spec := self._config.spec):
            said = "".join(f"\n  | {line}" for line in self.outcome.log.splitlines())
            raise SpecError(f"{spec.path}: {self.outcome.message}.{said}")

    def evidence(self) -> Evidence:
        """Of a last attempt that gave wrong values."""
        assert self.mismatch is not None
        built, config = self.built, self._config
        # The known faults are replayed on one op, or on one of the designed blocks.
        is_replayed = not built.is_deep or len(built.graph.nodes) == 1
        return gather(
            self.outcome.runs,
            self.expected,
            built.exact,
            lambda run: (built.graph if is_replayed else None, built.runs[run]),
            self.mismatch,
            config.arithmetic,
            config.tolerance,
        )

    @cached_property
    def expected(self) -> compare.Expected:
        """The bounds for each run, or none at all if the precision cannot hold the values."""
        built, arithmetic, cache = self.built, self._config.arithmetic, self._config.cache
        compute = partial(built.every_bounds, arithmetic)
        started = time.monotonic()
        try:
            return cache.get(self.model.content, built, arithmetic, compute) if cache else compute()
        except OutOfRangeError:
            return []
        finally:
            self._preparing_seconds += time.monotonic() - started


class GraphTrial(CaseTrial):
    """A case of any number of ops, for which a range for each value is too wide a test."""

    def prepare(self) -> None:
        _ = self.model, self._graph_comparator.own_bounds

    @cached_property
    def expected(self) -> compare.Expected:
        try:
            return self._graph_comparator.expected
        except OutOfRangeError:
            return []

    @cached_property
    def _graph_comparator(self) -> GraphComparator:
        return GraphComparator(self.built, self._config.reference_options())

    def _comparator(self, device: Device) -> Comparator:
        self.prepare()
        self._graph_comparator.rerun = partial(self._rerun, device)
        return self._graph_comparator

    def _rerun(self, device: Device, graph: Graph) -> compare.Outputs:
        try:
            model = self._config.model(self.case, graph)
        except InexpressibleError:
            return ()
        self._submit(device, model, graph)
        return _collected(device, model, graph).runs


class PackTrial(CaseTrial):
    """Cases that are prepared already, as one model. Its own verdict is only on how it ended."""

    def __init__(self, members: Sequence[CaseTrial], config: RunConfig) -> None:
        super().__init__(PackCase([x.case for x in members], [x.built for x in members]), config)
        self.members, self.name = members, f"a pack that begins with {members[0].name}"

    @cached_property
    def model(self) -> Model:
        return self._config.format.pack([(x.built.graph, x.model) for x in self.members])

    def _comparator(self, device: Device) -> Comparator:
        return _Counted(len(self.built.graph.outputs))

    def shares(self) -> Iterator[Outcome]:
        """Of an outcome with all of its outputs. What was measured of it is no one member's."""
        start = 0
        for member in self.members:
            own = slice(start, start := start + len(member.built.graph.outputs))
            runs = [run[own] for run in self.outcome.runs[: len(member.built.runs)]]
            yield replace(self.outcome, runs=runs, counters={}, compilation=None)


@dataclass
class _Counted(Comparator):
    outputs: int

    def rule(self, runs: compare.Outputs) -> Ruling:
        if wrong := {len(run) for run in runs} - {self.outputs}:
            said = f"it gave {min(wrong)} outputs, and the model has {self.outputs}"
            return Ruling(Verdict.FAIL, Reason.WRONG_FORM, said)
        return Ruling(Verdict.PASS)


def trial_of(case: Case, config: RunConfig) -> CaseTrial:
    return (GraphTrial if isinstance(case, GraphCase) else CaseTrial)(case, config)


def _collected(device: Device, model: Model, graph: Graph) -> Outcome:
    """With the outputs as the graph has them."""
    outcome, types = device.collect(), [x.dtype for x in graph.outputs]
    outcome.runs = [model.to_graph(as_declared(run, types)) for run in outcome.runs]
    return outcome
