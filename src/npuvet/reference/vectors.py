"""Test vectors: the inputs and the comparator for a case, or for a model that is run whole."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from npuvet.bounds import Bounds
from npuvet.formats.compiled import Compiled, NotExactError
from npuvet.formats.model import Model
from npuvet.formats.network import Edge, Network, Ports
from npuvet.judge.comparators import Absent, Bounded, Pooled, ReferenceComparator
from npuvet.judge.compare import Expected
from npuvet.judge.spread import Spread
from npuvet.precision import OutOfRangeError
from npuvet.reference import preparation
from npuvet.reference.answer import MORE_NOISY_RUNS, ReferenceOptions
from npuvet.reference.inputs import loading
from npuvet.reference.inputs.options import Inputs
from npuvet.reference.preparation import PreparedModel
from npuvet.reference.reference_pass import ReferencePass, Sample, batches
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.reference.source.source import Source
from npuvet.reference.source_file import Reference
from npuvet.suites import stimuli
from npuvet.suites.built_case import BuiltCase
from npuvet.suites.stimuli import Evaluate
from npuvet.tensor import Array

EXACT, SPREAD = "exact arithmetic", "the spread of sound rounding"

_INPUTS = 8
_TURN = "on sample"


@dataclass(frozen=True)
class Vectors:
    samples: Sequence[Sample]
    comparator: ReferenceComparator


def case_vectors(built: BuiltCase, model: Model, options: ReferenceOptions) -> Vectors:
    """In the layout of the written `model`."""
    samples = [list(map(model.from_graph, run)) for run in built.runs]
    every: Expected = []
    with contextlib.suppress(OutOfRangeError):
        every = built.every_bounds(options.arithmetic)
    comparator = Bounded(
        turn=_TURN,
        name=EXACT,
        precision=options.arithmetic.precision,
        expected=[[bounds.laid_out(model.from_graph) for bounds in run] for run in every],
        exact=lambda run: list(map(model.from_graph, built.exact(run))),
        tolerance=options.tolerance,
    )
    return Vectors(samples, comparator)


def network_vectors(
    network: Network, inputs: Inputs, options: ReferenceOptions, runtimes: ReferenceRuntimes
) -> Vectors:
    prepared = preparation.prepare("", network, inputs, runtimes)
    spreads = partial(_spreads, prepared, runtimes)
    comparator = _bounded(prepared, options, runtimes) or _pooled(SPREAD, spreads, options)
    return Vectors(prepared.samples, comparator)


def compiled_vectors(
    model: Compiled,
    reference: Reference | None,
    inputs: Inputs,
    options: ReferenceOptions,
    runtimes: ReferenceRuntimes,
) -> Vectors:
    source = reference.model if reference else None
    if reference and isinstance(source, Network):
        return _of_source(
            Source(model, source, reference.matches, runtimes, reference.bits), inputs, options
        )
    assert not isinstance(source, Network)
    try:
        exact = model.exact(source)
    except NotExactError as error:
        absent = Absent(why=str(error), tolerance=options.tolerance)
        return Vectors(samples_for(model, inputs), absent)

    def evaluate(candidates: Sequence[Sample]) -> list[list[Array]]:
        return [list(map(Edge.real, model.outputs, exact.outputs(each))) for each in candidates]

    samples = samples_for(model, inputs, evaluate)
    answers = list(map(exact.outputs, samples))
    unconfirmed = f"No output of the vendor's has confirmed: {'; '.join(exact.unconfirmed)}."
    comparator = Bounded(
        turn=_TURN,
        name="its bit-exact answer",
        notes=[unconfirmed] * bool(exact.unconfirmed),
        expected=[list(map(Bounds.known, map(Edge.holding, model.outputs, x))) for x in answers],
        exact=answers.__getitem__,
        tolerance=options.tolerance,
    )
    return Vectors(samples, comparator)


def samples_for(model: Ports, inputs: Inputs, evaluate: Evaluate | None = None) -> list[Sample]:
    if inputs.files:
        return [each.arrays for each in loading.load(model, inputs, unbatch=True)]
    shapes, count = preparation.generated_shapes(model, inputs), inputs.count or _INPUTS
    preparation.require_room(count, model)
    return stimuli.generate(model, shapes, count, inputs.seed, evaluate)


def _of_source(source: Source, inputs: Inputs, options: ReferenceOptions) -> Vectors:
    samples = source.samples(inputs)
    comparator: ReferenceComparator
    if expected := source.bounds(samples, options):
        comparator = Bounded(
            turn=_TURN,
            name="the exact arithmetic of its source",
            expected=expected,
            exact=lambda run: [bounds.low / 2 + bounds.high / 2 for bounds in expected[run]],
            tolerance=options.tolerance,
        )
    else:
        comparator = _pooled("its source's spread", partial(source.spreads, samples), options)
    comparator.notes = source.notes
    return Vectors(samples, comparator)


def _pooled(
    name: str,
    spreads: Callable[[ReferenceOptions], tuple[list[Spread], str]],
    options: ReferenceOptions,
) -> ReferenceComparator:
    found, doubt = spreads(options)
    if doubt:
        return Absent(why=doubt, tolerance=options.tolerance)
    more = replace(options, noisy_runs=MORE_NOISY_RUNS)
    return Pooled(name=name, spreads=found, sharpened=lambda: spreads(more)[0])


def _bounded(
    prepared: PreparedModel, options: ReferenceOptions, runtimes: ReferenceRuntimes
) -> ReferenceComparator | None:
    """A model of one op gets that op's allowance, which is far tighter than a spread."""
    plan = prepared.plan
    if [step.outputs for step in plan.steps] != [tuple(plan.network.outputs)]:
        return None
    (answer,) = ReferencePass(plan, prepared.samples, replace(options, noisy_runs=1), runtimes)
    if answer.reference or not answer.expected:
        return None
    exact = answer.exact.__getitem__
    return Bounded(
        turn=_TURN, name=EXACT, expected=answer.expected, exact=exact, tolerance=options.tolerance
    )


def _spreads(
    prepared: PreparedModel, runtimes: ReferenceRuntimes, options: ReferenceOptions
) -> tuple[list[Spread], str]:
    plan, doubt = prepared.plan, ""
    spreads = [Spread(edge, plan.step_size(edge)) for edge in plan.network.outputs]
    for batch in batches(plan, prepared.samples, options.noisy_runs):
        forward = ReferencePass(plan, batch, options, runtimes)
        for _ in forward:
            pass
        doubt = doubt or forward.gather(spreads)
    return spreads, doubt
