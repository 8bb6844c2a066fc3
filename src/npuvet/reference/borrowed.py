"""Answers for a step from a reference runtime.

Such an op has no derived allowance. So the runtime is also given the operands moved by one
rounding, and how far that moves its results is the measure of how far a sound device may be off.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from npuvet.bounds import Bounds
from npuvet.formats.network import Edge
from npuvet.formats.steps import Plan, Step
from npuvet.judge import compare
from npuvet.ops import noise
from npuvet.reference.answer import (
    Answer,
    NoReferenceError,
    ReferenceOptions,
    RejectedError,
    Runs,
    alone,
    defined,
)
from npuvet.reference.exact import arithmetic_for
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.suites.draw import Draw
from npuvet.tensor import Array, is_float

_PROBES = 4
_MASKED = -10_000  # the mildest fill in use
_LEAST_ROUNDINGS = 8  # as for the curves that have an exact reference
# These add or take away terms of about 1, as in exp(x) - 1, and so keep an error of that size.
_FROM_ONE = {"CELU", "COS", "ELU", "ERF", "LOG", "LOGSOFTMAX", "MISH", "SELU", "SIN", "SOFTPLUS"}
_ORDERING = re.compile("^RELU|CLIP|(?<!SOFT)MAX|MIN|TOPK")
_ONE_IN_EIGHT = 4 / 7  # noise of this size moves a whole number as often as sound rounding does


def answer(
    plan: Plan,
    step: Step,
    operands: Mapping[Edge, Runs],
    count: int,
    options: ReferenceOptions,
    runtimes: ReferenceRuntimes,
) -> Answer:
    """For `count` inputs. Raises NoReferenceError.

    ONNX's evaluator is wrong on some float ops, of old opsets above all. So where there is a second
    runtime it is asked too, and if the two disagree its answer stands: as a disputed one, unless
    rounding explains it.
    """
    names = plan.network.format.reference_runtimes
    first = _answer(_Kernel(plan, step, options, runtimes, names), step, operands, count, options)
    if _is_undefined(step, operands, first):
        return replace(first, unjudged="it is given NaN or infinity, on which runtimes may differ")
    others = names[names.index(first.reference) + 1 :]
    plain = [tuple(operands[edge][0][number] for edge in step.inputs) for number in range(count)]
    if not others or not first.expected or not any(is_float(x.dtype) for x in plain[0]):
        return first
    kernel = _Kernel(plan, step, options, runtimes, others)
    try:
        second = defined(kernel.results([plain])[0], first)
        problem, exact = compare.wrong_form(second, first.expected), first.exact.__getitem__
        if problem or compare.wrong_values(second, first.expected, 0, exact):
            disputed_by = "" if _is_rounding(second, first) else first.reference
            return replace(_answer(kernel, step, operands, count, options), disputed_by=disputed_by)
    except RejectedError as error:
        # The evaluator checks little, and so also has an answer outside an op's domain.
        return replace(first, unjudged=f"its operands may be invalid: {error}")
    except NoReferenceError:
        pass
    return first


def _is_rounding(second: Sequence[Sequence[Array]], first: Answer) -> bool:
    """Whether two runtimes share half their digits, as they do where many roundings add up."""
    if compare.wrong_form(second, first.expected):
        return False
    for place in range(len(first.step.outputs)):
        a, b = (np.concatenate([run[place].ravel() for run in x]) for x in (second, first.exact))
        share = math.sqrt(np.finfo(b.dtype).eps / 2) if is_float(b.dtype) else 0
        wanted = _finite(b.astype(np.float64))
        if not np.linalg.norm(a - wanted) <= share * np.linalg.norm(wanted[wanted > _MASKED]):
            return False
    return True


def _is_undefined(step: Step, operands: Mapping[Edge, Runs], found: Answer) -> bool:
    """No format says where a NaN goes in an order, or which integer stands for it or infinity."""
    kind = step.operation.kind.upper()
    floats = [x for runs in operands.values() for x in runs[0] if is_float(x.dtype)]
    if kind.startswith(("QUANTIZE", "CAST")) and found.exact[0][0].dtype.kind in "iu":
        return not all(np.isfinite(x).all() for x in floats)
    return bool(_ORDERING.search(kind)) and any(np.isnan(x).any() for x in floats)


def _answer(
    kernel: _Kernel,
    step: Step,
    operands: Mapping[Edge, Runs],
    count: int,
    options: ReferenceOptions,
) -> Answer:
    runs = [
        [tuple(operands[edge][run][number] for edge in step.inputs) for number in range(count)]
        for run in range(1 + options.noisy_runs)
    ]
    plain, *others = kernel.results(runs)
    expected, noisy = [], [list(run) for run in others]
    for number, probes in enumerate(kernel.probed(runs[0]) if others else ()):
        moves = [_moves(x, [probe[n] for probe in probes]) for n, x in enumerate(plain[number])]
        expected.append(list(map(kernel.bounds, step.outputs, plain[number], moves)))
        for run, outputs in enumerate(noisy):
            seed = f"{step.operation.index} {run}"
            outputs[number] = [
                kernel.perturbed(*each, seed)
                for each in zip(step.outputs, outputs[number], plain[number], moves, strict=True)
            ]
    every = [plain, *noisy]
    return Answer(
        step=step,
        operands=operands,
        results={x: [[row[n] for row in run] for run in every] for n, x in enumerate(step.outputs)},
        exact=plain,
        expected=expected if kernel.can_hold(runs[0], plain) else (),
        reference=kernel.runtime,
    )


def _moves(plain: Array, probes: Sequence[Array]) -> Array:
    """The farthest that any probe moved each value."""
    moves = np.zeros(plain.shape)
    for probe in probes:
        if probe.shape == plain.shape:
            moves = np.maximum(moves, _finite(np.abs(probe.astype(np.float64) - plain)))
    return np.asarray(moves)


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0)


class _Kernel:
    def __init__(
        self,
        plan: Plan,
        step: Step,
        options: ReferenceOptions,
        runtimes: ReferenceRuntimes,
        names: Sequence[str],
    ) -> None:
        self._names = names
        self._plan, self._step, self._runtimes, self.runtime = plan, step, runtimes, ""
        self._tolerance = options.tolerance
        self._storage = arithmetic_for(step, options.arithmetic).precision.storage
        self._is_half = self._storage != options.arithmetic.precision.storage
        weights = [x for x in plan.sources(step) if sum(size > 1 for size in x.shape or ()) > 1]
        # With weights, each result mixes many operands, and a few probes can miss how far it moves.
        self._mixes = bool(weights)
        # A hybrid kernel has integer weights, and quantizes its float operand to 8 bits itself.
        self._is_hybrid = any("int" in x.type and x.type not in ("int32", "int64") for x in weights)
        read = (x for operation in step.operations for x in operation.inputs if x)
        longest = max((size for x in read for size in x.shape or ()), default=1)
        self._relative = max(_LEAST_ROUNDINGS, math.sqrt(longest)) * self._storage.epsilon
        self._least = float(step.operation.kind.upper().replace("_", "") in _FROM_ONE)
        self._rounds = False  # whether any operand is a real number, and not a count or a flag

    def results(self, runs: Sequence[Sequence[tuple[Array, ...]]]) -> list[list[Sequence[Array]]]:
        """The outputs for each set of operands. A set that comes twice is run once."""
        distinct = {tuple(map(id, operands)): operands for run in runs for operands in run}
        columns = {
            x: [each[n] for each in distinct.values()] for n, x in enumerate(self._step.inputs)
        }
        part, inputs = alone(self._plan, self._step, columns, {})
        stateful = self._plan.network.is_stateful
        outputs, self.runtime = self._runtimes.run(self._names, part.content, inputs, stateful)
        self._names = [self.runtime]  # probes mean something only beside the same one's results
        found = dict(zip(distinct, outputs, strict=True))
        return [[found[tuple(map(id, operands))] for operands in run] for run in runs]

    def probed(self, plain: Sequence[tuple[Array, ...]]) -> list[list[Sequence[Array]]]:
        """For each input, the outputs of each probe."""
        edges, draw = self._step.inputs, Draw(f"probe {self._step.operation.index}")
        self._rounds = any(
            edge.is_scaled or is_float(x.dtype) for edge, x in zip(edges, plain[0], strict=True)
        )
        probes = [
            [
                tuple(self._probe(edge, x, draw) for edge, x in zip(edges, operands, strict=True))
                for _ in range(_PROBES)
            ]
            for operands in plain
        ]
        try:
            return self.results(probes) if self._rounds else [[] for _ in plain]
        except NoReferenceError:  # a probe left the op's domain
            return [[] for _ in plain]

    def can_hold(self, *sets: Sequence[Sequence[Array]]) -> bool:
        """Whether a device that narrows float32 has the range for these values."""
        arrays = (x for each in sets for row in each for x in row if x.dtype == np.float32)
        largest = max((float(_finite(np.abs(x)).max(initial=0)) for x in arrays), default=0)
        return self._is_half or largest < 2.0 ** (self._storage.max_exponent + 1)

    def bounds(self, edge: Edge, plain: Array, moves: Array) -> Bounds:
        values = _finite(plain.astype(np.float64))
        room = 2 * moves
        # What a mask fills in says nothing of how large the other values, or their errors, are.
        own = (values > _MASKED) | (values > values.min(initial=0)) | (not is_float(plain.dtype))
        if self._mixes:
            room = np.maximum(room, room[own].max(initial=0))
        if is_float(plain.dtype):
            sizes = np.abs(values)
            usual = max(sizes[own].sum() / max(own.sum(), 1), self._least)
            room = room + self._relative * (sizes + usual) + self._storage.tiny
        elif self._is_rounded(edge, plain):
            room = room + 1
        else:
            room = moves
        tensor = edge.holding(plain)
        if not np.any(room):
            return Bounds.known(tensor)
        low, high = values - room, values + room
        if not is_float(plain.dtype):
            least, most = (0, 1) if plain.dtype.kind == "b" else tensor.dtype.limits
            low, high = np.maximum(low, least), np.minimum(high, most)
        return Bounds(tensor, np.asarray(low), np.asarray(high))

    def perturbed(self, edge: Edge, value: Array, plain: Array, moves: Array, seed: str) -> Array:
        moves = moves if moves.shape == value.shape else np.median(moves)
        mixed = math.sqrt(3 * np.square(moves).mean()) if self._mixes and moves.size else 0
        if is_float(value.dtype):
            size = (mixed or moves) + self._relative * (_finite(np.abs(value)) + self._least)
            size = np.where(noise.is_whole(value), 0, size * (1 + self._tolerance))
            return np.asarray(noise.perturbed(value[None], size, value.dtype, [seed])[0])
        # A lone number is a zero point, which moves only together with the values that it is for.
        if edge.is_scaled or (self._is_rounded(edge, plain) and plain.size > 1):
            size = _ONE_IN_EIGHT + mixed + self._tolerance
            return np.asarray(noise.perturbed(value[None], size, value.dtype, [seed])[0])
        # Sharing the plain run's array spares later steps the work for this run.
        return plain if np.array_equal(value, plain) else value

    def _is_rounded(self, edge: Edge, plain: Array) -> bool:
        is_short = plain.dtype.kind != "b" and plain.dtype.itemsize <= 2
        is_cast = self._step.operation.kind.upper().startswith("CAST")  # it cuts toward zero
        return edge.is_scaled or (is_short and self._rounds and not is_cast)

    def _probe(self, edge: Edge, x: Array, draw: Draw) -> Array:
        if not edge.is_scaled and not is_float(x.dtype):
            return x
        shares, values = 2 * draw.fractions(x.shape) - 1, x.astype(np.float64)
        if edge.is_scaled:
            return noise.stored(values + _ONE_IN_EIGHT * shares, x.dtype)
        if self._is_hybrid:
            return noise.stored(
                values + shares * _finite(np.abs(values)).max(initial=0) / 254, x.dtype
            )
        moved = values * (1 + 2 * self._storage.epsilon * np.sign(shares))
        return noise.stored(np.where(noise.is_whole(values), values, moved), x.dtype)
