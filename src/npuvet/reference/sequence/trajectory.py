"""The reference's own way through the sequences, and one step of it from any other state."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from npuvet.device.carrying import State
from npuvet.errors import NpuvetError
from npuvet.formats.network import Form, MalformedError, Network
from npuvet.formats.steps import Plan
from npuvet.judge.spread import Spread
from npuvet.ops import noise
from npuvet.reference.answer import Answer, NoReferenceError, ReferenceOptions, RejectedError
from npuvet.reference.coverage import Coverage
from npuvet.reference.reference_pass import ReferencePass, Sample
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.reference.sequence.feed import Feed
from npuvet.reference.sequence.layout import DECODE, Call, Layout
from npuvet.reference.sequence.signature import Role
from npuvet.tensor import Array, format_of, is_float

SEQUENCES = 2

_MOST_SHOWN_BYTES = 1 << 30
_MEMORY = 1 << 30  # bytes for the steps that one pass takes
_COPIES = 48  # of a tensor, in its own type, while an op and its noisy runs work on it
_MOST_AT_ONCE = 64


class InvalidStepError(Exception):
    """The model cannot take a step that the user asked for. As an NpuvetError in the middle of a
    trial, that would be taken for a device which does not start."""


@dataclass(frozen=True)
class Turn:
    """A call, with what it is fed and what the reference gives from its own state."""

    number: int
    sequence: int
    call: Call
    arrays: Sample
    """As `State` takes them."""
    shown: Sample
    forms: Sequence[Form]
    """Of all the outputs."""

    @property
    def place(self) -> str:
        return f"step {self.call.step}" + " of the second sequence" * self.sequence


@dataclass(frozen=True)
class Visit:
    """A turn as one side has taken it, from its own state."""

    turn: Turn
    inputs: Sample
    outputs: Sample


def judged_network(layout: Layout, phase: int) -> Network:
    """A phase's ops, out of any branch that holds them."""
    own = layout.phases[phase]
    assert isinstance(own.model, Network)
    flags = own.named(Role.USES_CACHE)
    return own.model.with_flag(own.inputs[flags[0]], phase == DECODE) if flags else own.model


def require_room(size: int, steps: int) -> None:
    if size * steps > _MOST_SHOWN_BYTES:
        raise NpuvetError(
            f"its outputs over {steps:,} steps pass the limit of 1 GiB. "
            f"Use --steps {max(_MOST_SHOWN_BYTES // size, 1)} or fewer."
        )


class Trajectory:
    """Its methods raise NoReferenceError, or InvalidStepError."""

    def __init__(
        self, feed: Feed, options: ReferenceOptions, runtimes: ReferenceRuntimes, runtime: str
    ) -> None:
        """`runtime` is the reference runtime that the target itself is, if it is one."""
        self.feed, self.options = feed, replace(options, stacks=True)
        self._runtimes, self._runtime = runtimes, runtime
        self._plans: dict[int, Plan] = {}
        self._variables: Sequence[Array] = ()
        self._turns: list[Turn] = []
        self._visits = self._free_run()
        self._failure: Exception | None = None
        self.coverage: Coverage | None = None
        self.own_word = self.dispute = ""
        """Why agreeing with the reference earns no pass, and why differing from it is no fault."""

    def plan(self, phase: int) -> Plan:
        if phase not in self._plans:
            layout = self.feed.layout
            calls = (x for x in layout.calls(layout.prompt, layout.steps) if x.phase == phase)
            network, last = (
                judged_network(layout, phase),
                max(calls, key=lambda x: x.start, default=None),
            )
            if network.is_stateful:
                network = self._with_variables(network)
            self._plans[phase] = Plan(network.sized(layout.shapes(last)) if last else network)
        return self._plans[phase]

    def visits(self) -> Iterator[Visit]:
        """Those that have not been made yet."""
        if self._failure:
            raise self._failure
        try:
            while visit := next(self._visits, None):
                self._turns.append(visit.turn)
                yield visit
        except Exception as error:  # or the run that it has ended would look complete
            self._failure = InvalidStepError(error) if isinstance(error, NpuvetError) else error
            raise self._failure from None

    def turns(self) -> Iterator[Turn]:
        """All of them, each computed when it is first asked for."""
        for number in itertools.count():
            if number == len(self._turns) and not next(self.visits(), None):
                return
            yield self._turns[number]

    def one_step(
        self, visits: Sequence[Visit], options: ReferenceOptions
    ) -> Iterator[tuple[int, ReferencePass]]:
        """The place of each output, with a pass that has its values from each of these states."""
        plan = self.plan(visits[0].turn.call.phase)
        forward = ReferencePass(plan, [each.inputs for each in visits], options, self._runtimes)
        return ((place, forward) for place in forward.each_output(self._noting(plan)))

    def spreads(self, options: ReferenceOptions) -> Iterator[list[Spread]]:
        """For each turn, of the outputs that it shows, where each noisy run keeps its own state."""
        states = [State(self.feed.wiring) for _ in range(1 + options.noisy_runs)]
        variables: list[Sequence[Array]] = []
        for turn in self.turns():
            if not turn.call.start:
                variables = [self._variables] * len(states)
            plan = self.plan(turn.call.phase)
            every = [[*x.inputs(turn.arrays), *y] for x, y in zip(states, variables, strict=True)]
            forward = ReferencePass(plan, every[:1], options, self._runtimes)
            for place, edge in enumerate(plan.network.inputs):
                if any(run[place] is not every[0][place] for run in every) and turn.call.start:
                    forward.give(edge, [[run[place]] for run in every])
            shown, spreads, outputs = states[0].phase.shown, {}, {}
            for place in forward.each_output(self._noting(plan)):
                outputs[place] = forward.values[edge := plan.network.outputs[place]]
                if place in shown:
                    spreads[place] = forward.spread_on(edge, 0)
            for run, (state, inputs) in enumerate(zip(states, every, strict=True)):
                after = [outputs[place][run][0] for place in sorted(outputs)]
                for place, source in self._sources(state, len(after), len(inputs)) if run else ():
                    after[place] = _biased(inputs[source], after[place], (-1) ** run, options)
                variables[run] = self._carried(state, after)
            yield [spreads[place] for place in shown if place >= 0]

    def _free_run(self) -> Iterator[Visit]:
        state, numbers, plain = State(self.feed.wiring), itertools.count(), ReferenceOptions()
        self.plan(DECODE)
        for sequence in map(self.feed.sequence, range(SEQUENCES)):
            variables = self._variables
            for call in sequence.calls:
                inputs, plan = state.inputs(arrays := sequence.arrays(call)), self.plan(call.phase)
                try:
                    outputs = self._outputs(plan, [*inputs, *variables], plain)
                except NoReferenceError as error:
                    if not call.start and not isinstance(error, RejectedError):
                        raise
                    raise _cannot_take(call, error) from None
                variables, own = self._carried(state, outputs), outputs[: len(state.phase.carried)]
                sequence.advance(call, shown := state.shown(own), repeats=False)
                if call.step == 1:
                    require_room(sum(x.nbytes for x in shown), self.feed.layout.steps)
                forms = [Form.of([x]) for x in own]
                yield Visit(
                    Turn(next(numbers), sequence.number, call, arrays, shown, forms), inputs, own
                )

    def _outputs(self, plan: Plan, inputs: Sample, options: ReferenceOptions) -> list[Array]:
        forward, edges = (
            ReferencePass(plan, [inputs], options, self._runtimes),
            plan.network.outputs,
        )

        def require_valid(answer: Answer) -> None:
            """The first runtime may answer for an index past its table. The second one tells."""
            has_second = len(plan.network.format.reference_runtimes) > 1
            if not (has_second and answer.reference and answer.operands):
                return
            if (again := forward.bounded(answer.step, answer.plain())).is_invalid:
                raise RejectedError(again.unjudged)

        found = {n: forward.values[edges[n]][0][0] for n in forward.each_output(require_valid)}
        return [found[place] for place in range(len(edges))]

    def _sources(self, state: State, outputs: int, inputs: int) -> Iterator[tuple[int, int]]:
        """The place of each output that is state, and that of its input."""
        phase, count = state.phase, len(self._variables)
        yield from ((n, phase.inputs.index(x)) for n, x in enumerate(phase.carried) if x >= 0)
        yield from zip(range(outputs - count, outputs), range(inputs - count, inputs), strict=True)

    def _carried(self, state: State, outputs: Sample) -> list[Array]:
        """Hands the state on, and returns what the runtime would keep in its variables."""
        count = len(state.phase.carried)
        try:
            state.carry(outputs[:count])
        except ValueError as error:
            raise NpuvetError(f"the model's state does not fit its inputs: {error}.") from None
        pairs = zip(outputs[count:], self._variables, strict=True)
        return [x.reshape(first.shape) if x.size == first.size else x for x, first in pairs]

    def _with_variables(self, network: Network) -> Network:
        try:
            network, start = network.with_variables()
        except MalformedError as error:
            raise NoReferenceError(str(error)) from None
        self._variables = self._outputs(Plan(start), [], ReferenceOptions())
        return network

    def _noting(self, plan: Plan) -> Callable[[Answer], None]:
        is_decode = plan is self._plans[DECODE]
        self.coverage = self.coverage or (Coverage(plan) if is_decode else None)

        def note(answer: Answer) -> None:
            operation, is_vouched = answer.step.operation, answer.vouches_for(self._runtime)
            if self.coverage and is_decode:
                self.coverage.add(replace(answer, expected=()), is_judged=is_vouched)
            if not is_vouched:
                said = f"only {self._runtime} itself gives the values of op {operation.index}"
                self.own_word = self.own_word or said
            if answer.rival or operation.dispute:
                self.dispute = f"the references disagree on op {operation.index} ({operation.kind})"

        return note


def batches(visits: Iterable[Visit]) -> Iterator[list[Visit]]:
    """Of those that one pass can take. One with outputs of a wrong form is the last of its batch,
    since the state that follows from it may be invalid."""
    batch, size = list[Visit](), 0
    for visit in visits:
        call = visit.turn.call
        if batch and (call.phase, call.width) != (
            batch[0].turn.call.phase,
            batch[0].turn.call.width,
        ):
            yield batch
            batch, size = [], 0
        batch.append(visit)
        sizes = [x.nbytes for x in (*visit.inputs, *visit.outputs)]
        size += sum(sizes) + _COPIES * max(sizes)
        is_formed = [Form.of([x]) for x in visit.outputs] == visit.turn.forms
        if size > _MEMORY or len(batch) == _MOST_AT_ONCE or not is_formed:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _biased(before: Array, after: Array, sign: int, options: ReferenceOptions) -> Array:
    """A device that truncates rounds a running sum the same way at every step, where noise would
    cancel. So each noisy run moves the floats that a step has changed by a last place, always
    toward zero or always away from it."""
    if not is_float(after.dtype) or before.size != after.size:
        return after
    held = (
        options.arithmetic.precision.storage
        if after.dtype == np.float32
        else format_of(after.dtype)
    )
    moved = noise.stored(after.astype(np.float64) * (1 + sign * held.epsilon), after.dtype)
    return np.where((after == before.reshape(after.shape)) | noise.is_whole(after), after, moved)


def _cannot_take(call: Call, error: NoReferenceError) -> NpuvetError:
    cure = (
        f"If the model has too few positions, use --steps {call.step - 1} or fewer."
        if call.step > 1
        else "See that --carry pairs the right tensors, and that the prompt fits the model."
    )
    return NpuvetError(f"the reference cannot take step {call.step}: {str(error)[:400]}. {cure}")
