"""A reference runtime's kernel for one step, and the allowance that is measured on it.

Such an op has no derived allowance. So the kernel is also given the operands moved by one
rounding, and how far that moves its results is the measure of how far a sound device may be off.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from npuvet.bounds import Bounds
from npuvet.formats import kinds
from npuvet.formats.network import Edge
from npuvet.formats.steps import Plan, Step
from npuvet.ops import noise
from npuvet.reference import out_of_range
from npuvet.reference.answer import (
    Answer,
    ReferenceOptions,
    RejectedError,
    Runs,
    cut_out,
)
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.suites.draw import Draw
from npuvet.tensor import Array, is_float

Operands = tuple[Array, ...]

_PROBES = 4
_LEAST_ROUNDINGS = 8  # as for the curves that have an exact reference
_BASIC_ROUNDINGS = 3
_ONE_IN_EIGHT = 4 / 7  # noise of this size moves a whole number as often as sound rounding does
_FEWEST_NEIGHBOURS = 16  # in a row or a channel, for it to tell the size of its own errors
_SLICE_MARGIN = 4


class UnlikeError(Exception):
    """Two runtimes give results of other types or shapes."""


class Kernel:
    def __init__(
        self,
        plan: Plan,
        step: Step,
        options: ReferenceOptions,
        runtimes: ReferenceRuntimes,
        names: Sequence[str],
    ) -> None:
        self._plan, self._step, self._options = plan, step, options
        self._runtimes, self._names, self.runtime = runtimes, names, ""
        self._storage = options.arithmetic_for(step).precision.storage
        # With weights, each result mixes many operands, and a few probes can miss how far it moves.
        # They can also miss the roundings inside a branch or a loop.
        self._mixes = bool(plan.weights(step)) or step.operation.has_body
        # A hybrid kernel has integer weights, and quantizes its float operand to 8 bits itself.
        self._is_hybrid = step.operation.is_hybrid or (options.hybrid and plan.may_be_hybrid(step))
        self._quantizes = step.family == "DYNAMICQUANTIZELINEAR"
        self._is_by_element = step.family in kinds.BY_ELEMENT
        is_scaled = any(edge.is_scaled for edge in (*step.inputs, *step.outputs))
        self._is_exact = step.family in kinds.READS_SHAPE or (
            step.family in kinds.EXACT and not options.narrows and not is_scaled
        )
        read = (x for operation in step.operations for x in operation.inputs if x)
        longest = max((size for x in read for size in x.shape or ()), default=1)
        roundings = max(_LEAST_ROUNDINGS, 0 if self._is_by_element else math.sqrt(longest))
        self._is_basic = step.family in kinds.BASIC
        roundings = _BASIC_ROUNDINGS if self._is_basic else roundings
        self._relative = roundings * self._storage.epsilon * (step.family not in kinds.EXACT)
        self._known: dict[object, tuple[Operands, Sequence[Array]]] = {}
        self._rounds = False  # whether any operand is a real number, and not a count or a flag

    def answer(
        self,
        operands: Mapping[Edge, Runs],
        count: int,
        like: Sequence[Sequence[Array]] = (),
        lender: str = "",
        *,
        spans: bool = False,
    ) -> Answer:
        """For `count` inputs. Raises NoReferenceError.

        If another runtime, the `lender`, has given outputs `like` this one's, those are the answer.
        Then this one only measures how far they can move. If it `spans` the two, the gap between
        them counts as such a move.
        """
        step, options = self._step, self._options
        runs = [
            [tuple(operands[edge][run][number] for edge in step.inputs) for number in range(count)]
            for run in range(1 if step.is_random else 1 + options.noisy_runs)
        ]
        if self._quantizes:
            runs[1:] = [[self._unsettled(x, n) for x in run] for n, run in enumerate(runs[1:])]
        is_bounded = bool(options.noisy_runs or options.bounded) and not step.is_random
        probes = [self._probes(x, n) for n, x in enumerate(runs[0])] if is_bounded else []
        try:
            every = self.results([*runs, *probes])
        except RejectedError:  # perhaps a probe left the op's domain
            every = [*self.results(runs), *([] for _ in probes)]
        own, *noisy = every[: len(runs)]
        plain, expected = like or own, []
        noisy = noisy or [list(plain)] * options.noisy_runs
        for number, moved in enumerate(every[len(runs) :]):
            if len({tuple((x.dtype, x.shape) for x in y[number]) for y in (plain, own)}) > 1:
                raise UnlikeError
            moves = [_moves(x, [probe[n] for probe in moved]) for n, x in enumerate(own[number])]
            if spans:
                moves = list(map(self._with_gap, moves, own[number], plain[number]))
            bounds = functools.partial(self._bounds, runs[0][number])
            expected.append(list(map(bounds, step.outputs, plain[number], moves)))
            columns = zip(*(run[number] for run in noisy), strict=True)
            perturbed = functools.partial(self._perturbed, runs[0][number])
            rounded = map(perturbed, step.outputs, columns, plain[number], moves)
            for run, outputs in zip(noisy, zip(*rounded, strict=True), strict=False):
                run[number] = outputs
        return Answer(
            step=step,
            operands=operands,
            results={
                edge: [[row[n] for row in run] for run in (plain, *noisy)]
                for n, edge in enumerate(step.outputs)
            },
            exact=plain,
            expected=expected,
            reference=lender or self.runtime,
        )

    def results(self, runs: Sequence[Sequence[Operands]]) -> list[list[Sequence[Array]]]:
        """The outputs for each set of operands. A set that comes twice is run once."""
        step, plan = self._step, self._plan

        def key(operands: Operands) -> object:
            return tuple(x.shape if step.family in kinds.READS_SHAPE else id(x) for x in operands)

        distinct = {key(operands): operands for run in runs for operands in run}
        missing = {name: each for name, each in distinct.items() if name not in self._known}
        if missing:
            columns = {x: [each[n] for each in missing.values()] for n, x in enumerate(step.inputs)}
            part, inputs = cut_out(plan, [step], step.outputs, columns, seed=0)
            inputs = inputs if part.inputs else inputs * len(missing)
            stateful = plan.network.is_stateful
            outputs, self.runtime = self._runtimes.run(self._names, part.content, inputs, stateful)
            self._names = [self.runtime]  # probes mean something only beside the same one's results
            self._known.update(
                zip(missing, zip(missing.values(), outputs, strict=True), strict=True)
            )
        return [[self._known[key(operands)][1] for operands in run] for run in runs]

    def _unsettled(self, operands: Operands, run: int) -> Operands:
        """A quantizer divides in floats, which rounds three times, and so moves only near ties."""
        share = 4 * self._storage.epsilon * (1 + self._options.tolerance)
        seeds = [f"{self._step.operation.index} {run}"]
        return tuple(
            noise.perturbed(x[None], share * _finite(np.abs(x)), x.dtype, seeds)[0, ...]
            for x in operands
        )

    def _probes(self, operands: Operands, number: int) -> list[Operands]:
        """They come in opposite pairs, so that each value goes both ways."""
        edges, draw = self._step.inputs, Draw(f"probe {self._step.operation.index} {number}")
        self._rounds = not self._is_exact and any(
            edge.is_scaled or is_float(x.dtype) for edge, x in zip(edges, operands, strict=True)
        )
        probes = []
        pairs = 1 if self._is_by_element and len(operands) < 2 else _PROBES // 2
        for pair in range(pairs if self._rounds else 0):
            shares: list[Array | float]
            if self._is_by_element:  # two operands go up together, and then apart
                shares = [-1.0 if pair and place else 1.0 for place in range(len(operands))]
            else:
                shares = [2 * draw.fractions(x.shape) - 1 for x in operands]
            for sign in (1, -1):
                moved = (sign * each for each in shares)
                probes.append(tuple(map(self._probe, edges, operands, moved)))
        floats = (x for x in operands if is_float(x.dtype))
        if self._options.narrows and any(self._storage.is_far(x).any() for x in floats):
            probes.append(tuple(out_of_range.raised(x, self._storage) for x in operands))
            probes.append(tuple(out_of_range.lowered(x, self._storage) for x in operands))
        return probes

    def _probe(self, edge: Edge, x: Array, shares: Array | float) -> Array:
        if not edge.is_scaled and not is_float(x.dtype):
            return x
        values = x.astype(np.float64)
        if edge.is_scaled:
            return noise.stored(values + _ONE_IN_EIGHT * shares, x.dtype)
        if self._is_hybrid:
            step = _finite(np.abs(values)).max(initial=0) / 127
            return noise.stored(values + shares * step / 2, x.dtype)
        moved = values * (1 + 2 * self._storage.epsilon * np.sign(shares))
        is_held = noise.is_whole(values) & (np.abs(values) <= 2**self._storage.bits)
        return noise.stored(np.where(is_held, values, moved), x.dtype)

    def _bounds(self, operands: Operands, edge: Edge, plain: Array, moves: Array) -> Bounds:
        tensor, values = edge.holding(plain), _finite(plain.astype(np.float64))
        if not is_float(plain.dtype):
            is_rounded = self._is_rounded(edge, plain)
            room = self._mixed(2 * moves) + 1 if is_rounded else moves
            if not np.any(room):
                return Bounds.known(tensor)
            least, most = (0, 1) if plain.dtype.kind == "b" else tensor.dtype.limits
            low, high = np.maximum(values - room, least), np.minimum(values + room, most)
            return Bounds(tensor, np.asarray(low), np.asarray(high))
        storage, sizes = self._storage, np.abs(values)
        # What a mask fills in says nothing of how large the other values, or their errors, are.
        own = (values > out_of_range.MILDEST_FILL) | (values > values.min(initial=0))
        usual = 0 if self._is_by_element else _by_slices(sizes * own, np.mean)
        room = np.maximum(self._mixed(2 * _finite(moves) * own), 2 * _finite(moves))
        room = (
            room
            + self._relative * (sizes + np.maximum(usual, self._least(operands)))
            + storage.tiny
        )
        if self._options.narrows:  # a constant is rounded too
            room = room + storage.epsilon * sizes
        bounds = Bounds(tensor, np.asarray(values - room), np.asarray(values + room))
        if np.isfinite(moves).all() and not (storage.is_far(plain) | np.isnan(plain)).any():
            return bounds
        # Rounding toward zero makes the largest number of an overflow. A pole is no overflow.
        floats = [x for x in operands if is_float(x.dtype)]
        overflows = self._relative and all(np.isfinite(x).all() for x in floats)
        overflows = overflows and (
            self._step.family in ("EXP", "CAST") or all(x.all() for x in floats)
        )
        saturates = self._options.narrows or bool(overflows)
        is_open = np.isnan(moves) | (np.isinf(moves) & ~storage.is_far(plain))
        return out_of_range.completed(bounds, plain, is_open, storage, saturates=saturates)

    def _least(self, operands: Operands) -> Array | float:
        """The size of the terms of which a small result may be the difference."""
        if self._step.family in kinds.RAMPS and operands:
            return np.asarray(np.maximum(_finite(np.abs(operands[0], dtype=np.float64)), 1))
        return float(self._step.family in kinds.FROM_ONE)

    def _with_gap(self, moves: Array, one: Array, other: Array) -> Array:
        """Where values are mixed, a gap that happens to be small says little of its place."""
        gap = _finite(_moves(one, [other]))
        return np.asarray(
            np.maximum(moves, gap if self._is_by_element else _by_slices(gap, np.max))
        )

    def _mixed(self, room: Array) -> Array:
        return _by_slices(room, np.max) if self._mixes else room

    def _perturbed(
        self, operands: Operands, edge: Edge, runs: Sequence[Array], plain: Array, moves: Array
    ) -> list[Array]:
        """Each noisy run's result, rounded as a sound device might."""
        moves, tolerance = _finite(moves), self._options.tolerance
        mixed = np.sqrt(3 * _by_slices(np.square(moves), np.mean)) if self._mixes else 0
        size: Array | float | None = None
        if is_float(plain.dtype) and not self._is_exact:
            # The runs bring their operands' errors along. `moves` stands for those inside the op.
            size = mixed if self._mixes else moves * (not self._is_basic or self._options.narrows)
            size = size + self._relative * (_finite(np.abs(plain)) + self._least(operands))
            size = np.where(self._is_still(operands, plain), 0, size * (1 + tolerance))
        # A lone number is a zero point, which moves only together with the values that it is for.
        elif not self._quantizes and (
            edge.is_scaled or (self._is_rounded(edge, plain) and plain.size > 1)
        ):
            size = _ONE_IN_EIGHT + mixed + tolerance
        if size is None or any(x.shape != plain.shape for x in runs):
            # Sharing the plain run's array spares later steps the work for this run.
            return [plain if np.array_equal(x, plain) else x for x in runs]
        seeds = [f"{self._step.operation.index} {run}" for run in range(len(runs))]
        moved = noise.perturbed(np.stack(runs), size, plain.dtype, seeds)
        return [moved[run, ...] for run in range(len(runs))]

    def _is_still(self, operands: Operands, plain: Array) -> Array:
        """Masks, sizes and fills. A result that is whole only by its rounding is none of those."""
        family = self._step.family
        is_whole = noise.is_whole(plain) & (np.abs(plain) <= 2**self._storage.bits / 8)
        if family in kinds.FROM_ONE:
            is_whole &= False
        elif family in kinds.CURVES:
            for x in operands:
                is_whole &= noise.is_whole(x) if x.shape == plain.shape else True
        return np.asarray(is_whole | self._storage.is_far(plain))

    def _is_rounded(self, edge: Edge, plain: Array) -> bool:
        is_short = plain.dtype.kind != "b" and plain.dtype.itemsize <= 2
        is_cast = self._step.family.startswith("CAST")  # it cuts toward zero
        return edge.is_scaled or (is_short and self._rounds and not is_cast)


def _moves(plain: Array, probes: Sequence[Array]) -> Array:
    """The farthest that any probe moved each value. NaN where one left it undefined."""
    moves = np.zeros(plain.shape)
    for probe in probes:
        if probe.shape == plain.shape:
            moves = np.maximum(
                moves, np.where(probe == plain, 0, np.abs(probe.astype(np.float64) - plain))
            )
    return np.asarray(moves)


def _by_slices(values: Array, reduce: Callable[..., Array]) -> Array:
    """For each value, the least that `reduce` gives for any slice through it, or for them all.

    So a row or a channel of small values is not held to the errors of large ones elsewhere.
    """
    if not values.size:
        return values
    least = np.full(values.shape, reduce(values))
    for axis, size in enumerate(values.shape):
        if size > 1 and values.size >= _FEWEST_NEIGHBOURS * size:
            others = tuple(n for n in range(values.ndim) if n != axis)
            # A slice may be all but zeros by chance, or by a ReLU, and still err as others do.
            own = _SLICE_MARGIN * reduce(values, axis=others, keepdims=True)
            least = np.minimum(least, np.where(own > 0, own, np.inf))
    return least


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0)
