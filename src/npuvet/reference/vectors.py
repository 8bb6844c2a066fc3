"""Makes the inputs and the yardstick for a case, or for a model that is run whole."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from npuvet.bounds import Bounds
from npuvet.formats.compiled import Compiled, NotExactError
from npuvet.formats.model import Model
from npuvet.formats.network import Edge, Network, Ports
from npuvet.judge.comparators import Absent, Bounded, Pooled, Yardstick
from npuvet.judge.spread import Spread
from npuvet.precision import OutOfRangeError
from npuvet.reference import preparation
from npuvet.reference.answer import MORE_NOISY_RUNS, Rigour
from npuvet.reference.inputs import loading
from npuvet.reference.inputs.options import Inputs
from npuvet.reference.preparation import Subject
from npuvet.reference.reference_pass import Sample, Sweep, batches
from npuvet.reference.runtimes import Oracle
from npuvet.reference.source.source import Source
from npuvet.reference.source_file import Reference
from npuvet.suites import stimuli
from npuvet.suites.built_case import Problem
from npuvet.suites.stimuli import Evaluate
from npuvet.tensor import Array

EXACT, SPREAD = "exact arithmetic", "the spread of sound rounding"

_INPUTS = 8


@dataclass(frozen=True)
class Measure:
    samples: Sequence[Sample]
    yardstick: Yardstick


def of_problem(problem: Problem, model: Model, rigour: Rigour) -> Measure:
    """In the layout of the written `model`."""
    samples = [list(map(model.from_graph, run)) for run in problem.runs]
    try:
        every = problem.every_bounds(rigour.arithmetic)
    except OutOfRangeError:
        reason = f"its values exceed the range of {rigour.arithmetic.precision.value}"
        return Measure(samples, Absent(reason=reason, tolerance=rigour.tolerance))
    yardstick = Bounded(
        name=EXACT,
        expected=[[bounds.laid_out(model.from_graph) for bounds in run] for run in every],
        exact=lambda run: list(map(model.from_graph, problem.exact(run))),
        tolerance=rigour.tolerance,
    )
    return Measure(samples, yardstick)


def of_network(network: Network, inputs: Inputs, rigour: Rigour, oracle: Oracle) -> Measure:
    prepared = preparation.prepare("", network, inputs, oracle)
    spreads = partial(_spreads, prepared, oracle)
    yardstick = _bounded(prepared, rigour, oracle) or _pooled(SPREAD, spreads, rigour)
    return Measure(prepared.samples, yardstick)


def of_compiled(
    model: Compiled, reference: Reference | None, inputs: Inputs, rigour: Rigour, oracle: Oracle
) -> Measure:
    source = reference.model if reference else None
    if reference and isinstance(source, Network):
        return _of_source(
            Source(model, source, reference.matches, oracle, reference.bits), inputs, rigour
        )
    assert not isinstance(source, Network)
    try:
        exact = model.exact(source)
    except NotExactError as error:
        absent = Absent(reason=str(error), tolerance=rigour.tolerance)
        return Measure(samples_for(model, inputs), absent)

    def evaluate(candidates: Sequence[Sample]) -> list[list[Array]]:
        return [list(map(Edge.real, model.outputs, exact.outputs(each))) for each in candidates]

    samples = samples_for(model, inputs, evaluate)
    answers = list(map(exact.outputs, samples))
    unconfirmed = f"No output of the vendor's has confirmed: {'; '.join(exact.unconfirmed)}."
    yardstick = Bounded(
        name="its bit-exact answer",
        notes=[unconfirmed] * bool(exact.unconfirmed),
        expected=[list(map(Bounds.known, map(Edge.holding, model.outputs, x))) for x in answers],
        exact=answers.__getitem__,
        tolerance=rigour.tolerance,
    )
    return Measure(samples, yardstick)


def samples_for(model: Ports, inputs: Inputs, evaluate: Evaluate | None = None) -> list[Sample]:
    if inputs.files:
        return [each.arrays for each in loading.load(model, inputs, unbatch=True)]
    shapes, count = preparation.generated_shapes(model, inputs), inputs.count or _INPUTS
    preparation.require_room(count, model)
    return stimuli.generate(model, shapes, count, inputs.seed, evaluate)


def _of_source(source: Source, inputs: Inputs, rigour: Rigour) -> Measure:
    samples = source.samples(inputs)
    yardstick: Yardstick
    if expected := source.bounds(samples, rigour):
        yardstick = Bounded(
            name="the exact arithmetic of its source",
            expected=expected,
            exact=lambda run: [bounds.low / 2 + bounds.high / 2 for bounds in expected[run]],
            tolerance=rigour.tolerance,
        )
    else:
        yardstick = _pooled("its source's spread", partial(source.spreads, samples), rigour)
    yardstick.notes = source.notes
    return Measure(samples, yardstick)


def _pooled(
    name: str, spreads: Callable[[Rigour], tuple[list[Spread], str]], rigour: Rigour
) -> Yardstick:
    found, doubt = spreads(rigour)
    if doubt:
        return Absent(reason=doubt, tolerance=rigour.tolerance)
    more = replace(rigour, noisy_runs=MORE_NOISY_RUNS)
    return Pooled(name=name, spreads=found, sharpened=lambda: spreads(more)[0])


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
