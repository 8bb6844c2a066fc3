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
from npuvet.formats.steps import Step
from npuvet.judge import compare
from npuvet.judge.comparators import Absent, Bounded, Pooled, ReferenceComparator
from npuvet.judge.compare import Expected
from npuvet.judge.ruling import Ruling
from npuvet.judge.spread import Spread
from npuvet.judge.verdict import UNTESTED, Reach, Result
from npuvet.precision import OutOfRangeError
from npuvet.reference import coverage, preparation
from npuvet.reference.answer import Answer, ReferenceOptions
from npuvet.reference.coverage import Coverage
from npuvet.reference.draws import without_draws
from npuvet.reference.graph_comparator import expected_of
from npuvet.reference.inputs import loading
from npuvet.reference.inputs.options import Inputs
from npuvet.reference.preparation import PreparedModel
from npuvet.reference.reference_pass import ReferencePass, Sample, batches, blank_spread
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
    stand_in: Network | None = None
    """What is to be run in place of the model, if that has random ops."""
    reach: Reach | None = None
    """Of a real model, before its outputs are known."""

    def reach_of(self, ruling: Ruling | Result) -> Reach | None:
        """Once its outputs have been ruled on."""
        if self.reach is None:
            return None
        if ruling.verdict in UNTESTED:
            return Reach(exact=0, borrowed=0, unjudged=1, not_run=self.reach.not_run)
        if isinstance(self.comparator, Bounded):
            found = compare.resolution(self.comparator.expected, [self.comparator.exact(0)])
            return replace(self.reach, whole_resolution=coverage.rounded(found))
        return replace(self.reach, whole_resolution=coverage.coarsest(ruling.agreements))


def case_vectors(built: BuiltCase, model: Model, options: ReferenceOptions) -> Vectors:
    """In the layout of the written `model`."""
    samples = list(map(model.inputs, built.runs))
    every: Expected = []
    with contextlib.suppress(OutOfRangeError):
        every = expected_of(built, options)
    comparator = Bounded(
        turn=_TURN,
        name=EXACT,
        precision=options.arithmetic.precision,
        expected=[
            [x.laid_out(partial(model.output, n)) for n, x in enumerate(run)] for run in every
        ],
        exact=lambda run: [model.output(n, x) for n, x in enumerate(built.exact(run))],
        tolerance=options.tolerance,
    )
    return Vectors(samples, comparator)


def network_vectors(
    network: Network,
    inputs: Inputs,
    options: ReferenceOptions,
    runtimes: ReferenceRuntimes,
    runtime: str,
) -> Vectors:
    """`runtime` is the reference runtime that the target itself is, if it is one."""
    prepared, draws = without_draws(preparation.prepare("", network, inputs, runtimes), runtimes)
    covered, disputes = Coverage(prepared.plan), list[str]()
    own_word: dict[str, None] = {}
    invalid: list[Step] = []

    def note(answer: Answer) -> None:
        covered.add(answer, is_judged=not answer.unjudged and answer.vouches_for(runtime))
        if not answer.vouches_for(runtime):
            own_word[answer.step.operation.kind] = None
        invalid.extend([answer.step] * answer.is_invalid)
        disputes.extend(filter(None, [answer.step.operation.dispute]))

    comparator = _bounded(prepared, options, runtimes, note)
    comparator = comparator or _pooled(
        SPREAD, partial(whole_spreads, prepared, runtimes, seen=note), options
    )
    if invalid and isinstance(comparator, Absent):
        comparator.rejects_inputs = True
    if disputes and isinstance(comparator, Pooled):
        comparator.dispute = f"the format's sources disagree on {disputes[0]}"
    reach, notes = covered.of_the_whole(), [draws.note] if draws else []
    unvouched = f"{runtime} itself gives the values of {', '.join(own_word)}"
    if own_word and reach.unjudged == 1:
        comparator = Absent(why=f"only {unvouched}", tolerance=options.tolerance)
    elif own_word:
        notes.append(f"Only {unvouched}, so a fault in those would not show.")
    comparator.notes = notes
    return Vectors(prepared.samples, comparator, prepared.network if draws else None, reach)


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
        return Vectors(
            samples_for(model, inputs), absent, reach=Reach(exact=0, borrowed=0, unjudged=1)
        )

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
    return Vectors(samples, comparator, reach=Reach(exact=1, borrowed=0, unjudged=0))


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
    return Vectors(samples, comparator, reach=source.reach(samples))


def _pooled(
    name: str,
    spreads: Callable[[ReferenceOptions], tuple[list[Spread], str]],
    options: ReferenceOptions,
) -> ReferenceComparator:
    found, doubt = spreads(options)
    if doubt:
        return Absent(why=doubt, tolerance=options.tolerance)
    return Pooled(
        name=name,
        spreads=found,
        sharpened=lambda louder: spreads(options.sharper(louder=louder))[0],
    )


def _bounded(
    prepared: PreparedModel,
    options: ReferenceOptions,
    runtimes: ReferenceRuntimes,
    seen: Callable[[Answer], None],
) -> ReferenceComparator | None:
    """A model of one op gets that op's allowance, which is far tighter than a spread."""
    plan = prepared.plan
    if [step.outputs for step in plan.steps] != [tuple(plan.network.outputs)]:
        return None
    (answer,) = ReferencePass(plan, prepared.samples, replace(options, noisy_runs=1), runtimes)
    if answer.reference or not answer.expected:
        return None
    seen(answer)
    exact = answer.exact.__getitem__
    return Bounded(
        turn=_TURN, name=EXACT, expected=answer.expected, exact=exact, tolerance=options.tolerance
    )


def whole_spreads(
    prepared: PreparedModel,
    runtimes: ReferenceRuntimes,
    options: ReferenceOptions,
    seen: Callable[[Answer], None] | None = None,
) -> tuple[list[Spread], str]:
    """One for each output, and why they cannot be trusted, if they cannot."""
    plan, doubt = prepared.plan, ""
    spreads = [blank_spread(plan, edge, options) for edge in plan.network.outputs]
    for batch in batches(plan, prepared.samples, options.noisy_runs):
        forward = ReferencePass(plan, batch, options, runtimes)
        for answer in forward:
            if seen:
                seen(answer)
        doubt = doubt or forward.gather(spreads)
    return spreads, doubt
