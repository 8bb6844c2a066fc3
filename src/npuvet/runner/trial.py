"""Tries one case on a device and judges what comes back."""

from __future__ import annotations

import math
import time
from functools import cached_property, partial
from typing import Any

from npuvet.device.opencl.oclgrind import UNCHECKED
from npuvet.device.opencl.plan import MISTAKE
from npuvet.errors import SpecError
from npuvet.formats.model import InexpressibleError, Model
from npuvet.judge import compare
from npuvet.judge.diagnosis.evidence import Evidence
from npuvet.judge.diagnosis.explain import gather
from npuvet.judge.verdict import Mismatch, Result, Verdict
from npuvet.link.device import Device, Outcome
from npuvet.precision import OutOfRangeError
from npuvet.runner.config import RunConfig, judged
from npuvet.suites.built_case import BuiltCase
from npuvet.suites.case import Case


def result_for(case: Case, verdict: Verdict, diagnosis: str = "", **details: Any) -> Result:
    dtype = case.recipe.dtype.value
    return Result(
        case=case.id, verdict=verdict, op=case.op, dtype=dtype, diagnosis=diagnosis, **details
    )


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
            return result_for(self.case, Verdict.SKIP, str(error))
        runs = [list(map(model.from_graph, run)) for run in self.built.runs]
        each = sum(math.prod(x.shape) * x.dtype.numpy.itemsize for x in self.built.graph.outputs)
        device.submit(model.content, runs, output_bytes=each * len(runs))
        expected = self.expected  # computed while the device works
        self.outcome = device.collect()
        self.outcome.runs = [list(map(model.to_graph, run)) for run in self.outcome.runs]
        verdict, diagnosis, mismatch = judged(
            self.outcome, expected, self.built.exact, self._config
        )
        self.mismatch = mismatch
        if verdict is Verdict.PASS and compare.cannot_fail(expected):
            verdict, diagnosis = Verdict.SKIP, "even a constant would pass it"
        counters = self.outcome.counters if self._config.format == "opencl" else {}
        if verdict is Verdict.PASS and counters.get("oclgrind") == 0:
            reason = self.outcome.log.rpartition(UNCHECKED)[2].partition("\n")[0]
            verdict, diagnosis = Verdict.SKIP, f"its values are right, but {UNCHECKED}{reason}"
        return result_for(
            self.case,
            verdict,
            diagnosis,
            seconds=round(time.monotonic() - started, 4),
            mismatch=mismatch,
            log="" if verdict is Verdict.PASS else self.outcome.log,
            counters={name: float(f"{value:.4g}") for name, value in counters.items()},
        )

    def require_sound_spec(self) -> None:
        """Raises SpecError if its last attempt showed a mistake in a spec or in its source."""
        _, found, mistake = self.outcome.message.partition(MISTAKE)
        if found and (spec := self._config.spec):
            said = "".join(f"\n  | {line}" for line in self.outcome.log.splitlines())
            raise SpecError(f"{spec.path}: {mistake}.{said}")

    def evidence(self) -> Evidence:
        """Of a last attempt that gave wrong values."""
        assert self.mismatch is not None
        built, config = self.built, self._config
        return gather(
            self.outcome.runs,
            self.expected,
            built.exact,
            lambda run: (built.graph, built.runs[run]),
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
