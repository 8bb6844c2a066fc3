"""Makes the inputs and the yardstick for a case, or for a model file that is run whole."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from npuvet.formats.model import Model
from npuvet.formats.network import Network
from npuvet.jobs.check import subject
from npuvet.jobs.check.answer import MORE_NOISY_RUNS, NOISY_RUNS, Rigour
from npuvet.jobs.check.oracle import Oracle
from npuvet.jobs.check.subject import Subject
from npuvet.jobs.check.sweep import Sample, Sweep, batches
from npuvet.jobs.check.yardstick import Absent, Bounded, Pooled, Yardstick
from npuvet.jobs.inputs.options import Inputs
from npuvet.jobs.standard import Standard
from npuvet.judge.spread import Spread
from npuvet.precision import OutOfRangeError
from npuvet.suites.problem import Problem

EXACT, SPREAD = "exact arithmetic", "the spread of sound rounding"


@dataclass(frozen=True)
class Measure:
    samples: Sequence[Sample]
    yardstick: Yardstick


def of_problem(problem: Problem, model: Model, standard: Standard) -> Measure:
    """In the layout of the written `model`."""
    samples = [list(map(model.from_graph, run)) for run in problem.runs]
    try:
        every = problem.every_bounds(standard.arithmetic)
    except OutOfRangeError:
        reason = f"its values exceed the range of {standard.arithmetic.precision.value}"
        return Measure(samples, Absent(reason=reason, tolerance=standard.tolerance))
    yardstick = Bounded(
        name=EXACT,
        expected=[[bounds.laid_out(model.from_graph) for bounds in run] for run in every],
        exact=lambda run: list(map(model.from_graph, problem.exact(run))),
        tolerance=standard.tolerance,
    )
    return Measure(samples, yardstick)


def of_network(network: Network, inputs: Inputs, standard: Standard, oracle: Oracle) -> Measure:
    prepared = subject.prepare("", network, inputs, oracle)
    rigour = Rigour(standard.arithmetic, standard.tolerance, NOISY_RUNS)
    yardstick = _bounded(prepared, rigour, oracle)
    if yardstick is None:
        spreads = functools.partial(_spreads, prepared, oracle)
        found, doubt = spreads(rigour)
        more = replace(rigour, noisy_runs=MORE_NOISY_RUNS)
        yardstick = Pooled(name=SPREAD, spreads=found, sharpened=lambda: spreads(more)[0])
        if doubt:
            yardstick = Absent(reason=doubt, tolerance=standard.tolerance)
    return Measure(prepared.samples, yardstick)


def _bounded(prepared: Subject, rigour: Rigour, oracle: Oracle) -> Yardstick | None:
    """A model of one op gets that op's allowance, which is far tighter than a spread."""
    plan = prepared.plan
    if [step.outputs for step in plan.steps] != [tuple(plan.network.outputs)]:
        return None
    (answer,) = Sweep(plan, prepared.samples, replace(rigour, noisy_runs=1), oracle)
    if answer.reference or not answer.expected:
        return None
    exact = answer.exact.__getitem__
    return Bounded(name=EXACT, expected=answer.expected, exact=exact, tolerance=rigour.tolerance)


def _spreads(prepared: Subject, oracle: Oracle, rigour: Rigour) -> tuple[list[Spread], str]:
    plan, doubt = prepared.plan, ""
    spreads = [Spread(edge, plan.step_size(edge)) for edge in plan.network.outputs]
    for batch in batches(plan, prepared.samples, rigour.noisy_runs):
        sweep = Sweep(plan, batch, rigour, oracle)
        for _ in sweep:
            pass
        doubt = doubt or sweep.gather(spreads)
    return spreads, doubt
