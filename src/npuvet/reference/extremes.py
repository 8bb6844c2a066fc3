"""Operands that take an op where a model's own activations may never go.

They reach its clamps, both signs, zero, the constants that it compares with, large integers and
both of its branches. Only operands that hold data change, and only within the op's domain.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence

import numpy as np

from npuvet.formats import kinds
from npuvet.formats.importing import UnimportableError, Values
from npuvet.formats.network import Edge
from npuvet.formats.steps import Plan, Step
from npuvet.ops import noise
from npuvet.suites.draw import Draw
from npuvet.suites.input_domains import is_plain_data
from npuvet.tensor import Array, DType, is_float

_FEW_VALUES, _RUNS_OF_FEW = 32, 8  # a tensor so small needs more runs to meet each kind of value
_SPARSE_TERMS, _FEWEST_TERMS = 16, 2
_LEAST_FLOAT, _MOST_FLOAT = 2.0**-6, 2.0**5  # where curves bend and level off
_PAST_EXP = 2.0**8
_MOST_CLAMPED = 2.0**13  # past any clamp in use, and within float16
_SHORT = ("int8", "int16", "uint8", "uint16", "uint32", "uint64")
_MOST_TURNS = 1024
_GAINS, _MOST_GAIN = (2, 4, 3, 8), 64
_SMALL, _PAST_FLOAT32, _PAST_INT32 = 100, 2**30, 2**40
_ARITHMETIC = kinds.ADDS | kinds.MULTIPLIES | kinds.DIVIDES | {"ABS", "NEG"}
_ON_INTEGERS = _ARITHMETIC | kinds.EXACT | kinds.REDUCES | {"CAST", "BITSHIFT", "RIGHTSHIFT"}
_KEEPS_ZERO = kinds.ADDS | kinds.CLAMPS | kinds.MOVES | kinds.MEANS | {"MUL"}
# Their first operand sets a size, or is itself none of the data.
_LEFT_ALONE = {"RANGE", "CONSTANTOFSHAPE", "FILL", "NONZERO", "ONEHOT"} | kinds.READS_SHAPE


class Extremes:
    def __init__(self, plan: Plan, constant: Values, seed: int) -> None:
        self._plan, self._constant, self._seed = plan, constant, seed
        # Indices, sizes and flags are small by nature, and so is all that follows from them alone.
        network = plan.network
        self._unbounded = {x for x in network.inputs if is_plain_data(network, x)}
        for step in plan.steps:
            sources = self._data(step) if step.family in _ON_INTEGERS - kinds.COMPARES else ()
            if not self._unbounded.isdisjoint(sources) and not step.family.startswith("ARG"):
                self._unbounded.update(step.outputs)

    def operands(
        self, steps: Sequence[Step], own: Mapping[Edge, Sequence[Array]]
    ) -> dict[Edge, list[Array]]:
        """For each operand that these steps take from outside, its value in a few runs.

        Empty if none of them can be changed. `own` has the model's activations.
        """
        given = _from_outside(steps, own)
        readers = {x: step for step in steps for x in self._data(step) if x in given}
        readers |= {x: step for step in steps for x in self._indices(step) if x in given}
        if not readers or not all(given[edge][0].size for edge in readers):
            return {}
        count = _RUNS_OF_FEW if max(given[x][0].size for x in readers) < _FEW_VALUES else 2
        found = {edge: [values[0]] * count for edge, values in given.items()}
        is_changed = False
        for place, (edge, step) in enumerate(readers.items()):
            for run in range(count):
                draw = Draw(f"extremes {self._seed} {step.operation.index} {place} {run}")
                found[edge][run] = self._values(step, edge, given[edge], draw, run)
                is_changed |= found[edge][run] is not given[edge][0]
        if len(steps) > 1:
            # The ops before a clamp may shrink floats, and a run of sums must not overflow.
            marks = (
                abs(x)
                for y in steps
                if y.family in kinds.CLAMPS | kinds.COMPARES
                for x in self._marks(y)
            )
            gain = min(max([4, *marks]) / 4, _MOST_GAIN)
            for edge in readers:
                if is_float(dtype := given[edge][0].dtype):
                    found[edge][0] = noise.stored(found[edge][0] * gain, dtype)
                elif edge in self._unbounded and not edge.is_scaled and dtype.itemsize > 2:
                    found[edge][1::2] = [np.asarray(x // 8 | 1) for x in found[edge][1::2]]
        return found if is_changed else {}

    def sparse(
        self, steps: Sequence[Step], own: Mapping[Edge, Sequence[Array]]
    ) -> dict[Edge, list[Array]]:
        """The same for steps with a long float sum, in which few terms are then not zero.

        A zero rounds nothing, so such a sum no longer drowns an error beside it. Nor does a norm's
        coarse scale drown its offset. A norm keeps more terms, since a row of zeros has no scale.
        """
        given, terms = _from_outside(steps, own), max(map(_terms, steps))
        if means := [x for x in steps if x.family in kinds.MEANS and x.inputs]:
            terms = max(x.inputs[0].size // max(x.outputs[0].size, 1) for x in means)
        count = _SPARSE_TERMS if means else _FEWEST_TERMS
        takers = [x for x in steps if x.operation.macs or x.family in _KEEPS_ZERO]
        edges = {x for y in takers for x in self._data(y)[: 1 if y.operation.macs else None]}
        edges = {x for x in edges & given.keys() if is_float(given[x][0].dtype)}
        if not edges or terms <= _SPARSE_TERMS:
            return {}
        found = {edge: list(values) for edge, values in given.items()}
        for edge in edges:
            for run, values in enumerate(given[edge]):
                draw = Draw(f"sparse {self._seed} {steps[-1].operation.index} {run}")
                kept = draw.fractions(values.shape) < count / terms
                found[edge][run] = np.where(kept, values, values.dtype.type(0))
        return found

    def louder(
        self, steps: Sequence[Step], own: Mapping[Edge, Sequence[Array]]
    ) -> dict[Edge, list[Array]]:
        """The same for quantized steps, with activations that fill more of their type.

        Rounding stays a step, and so an error that grows with the values stands out of it.
        """
        given = _from_outside(steps, own)
        found = {edge: list(values) for edge, values in given.items()}
        edges = {x for step in steps for x in self._data(step) if x in given and x.is_scaled}
        for edge in edges:
            zero = float(edge.zero_points[0])
            for run, values in enumerate(given[edge]):
                gain = _GAINS[run % len(_GAINS)]
                found[edge][run] = noise.stored(zero + gain * (values - zero), values.dtype)
        return found if edges else {}

    def _data(self, step: Step) -> list[Edge]:
        """The operands that are neither indices, sizes nor parameters."""
        family, named = step.family, step.operation.inputs
        if family in _LEFT_ALONE or (family in kinds.LOOPS and not self._is_counted(step)):
            return []
        is_variadic = family in kinds.BY_ELEMENT - kinds.MOVES - {"CLIP", "POW"} | kinds.JOINS
        is_product = family in ("MATMUL", "BATCHMATMUL")
        if len(step.operations) > 1:  # the conversions around it read the operands
            edges = [x for x in step.inputs if x.is_scaled]
        elif step.operation.has_body:  # its integers may be indices in there
            flags = named[:1] if family in kinds.BRANCHES else ()
            edges = [x for x in step.inputs if "float" in x.type or x in flags]
        elif family in ("SPLIT", "TRANSPOSECONV"):  # TFLite gives their data last
            edges = [x for x in step.inputs if x.is_scaled or "float" in x.type][:1]
        else:
            edges = [x for x in step.inputs if is_variadic or is_product or x in named[:1]]
        sources = zip(edges, map(self._plan.producers.get, edges), strict=True)
        is_flag = family in kinds.BRANCHES
        return [
            x for x, s in sources if not s or not (s.is_constant or (s.is_shape and not is_flag))
        ]

    def _indices(self, step: Step) -> list[Edge]:
        """Those that may count from the end, as in ONNX, into a table of a known length."""
        if step.operation.kind != "Gather" or len(step.operations) > 1:
            return []
        table, indices = step.operation.inputs
        source = self._plan.producers.get(indices) if indices else None
        is_known = table and table.shape and not table.free
        is_live = not source or not (source.is_shape or source.is_constant)
        return [indices] if indices in step.inputs and is_known and is_live else []

    def _is_counted(self, loop: Step) -> bool:
        """Whether it ends soon whatever its operands are."""
        count = loop.operation.inputs[0] if loop.family == "LOOP" else None
        with contextlib.suppress(UnimportableError):
            return bool(
                count
                and self._plan.is_constant(count)
                and self._constant(count).max() <= _MOST_TURNS
            )
        return False

    def _values(self, step: Step, edge: Edge, own: Sequence[Array], draw: Draw, run: int) -> Array:
        first, family = own[0], step.family
        if edge in self._indices(step) and (table := step.operation.inputs[0]) and table.shape:
            length = table.shape[step.operation.axis]
            return draw.integers(-length, length - 1, first.shape).astype(first.dtype)
        if first.dtype.kind == "b":
            if family in kinds.BRANCHES:
                return np.full(first.shape, run % 2 == 0)
            return np.asarray(draw.fractions(first.shape) < 0.5) if family in kinds.EXACT else first
        is_divisor = family in kinds.DIVIDES and edge not in step.operation.inputs[:1]
        is_divisor |= family in kinds.DIVIDES and step.operation.inputs[1:] == (edge,)
        zero = edge.zero_points[0] if edge.is_scaled else 0
        # A variance plus its epsilon never comes to a pole, whatever the model's inputs are.
        is_positive = (
            (is_divisor or family in kinds.ROOTS)
            and edge not in self._plan.network.inputs
            and all((x > zero).all() for x in own)
        )
        result = step.outputs[0]
        if family == "CAST" and (
            not result.dtype or (is_float(first.dtype) and result.type in _SHORT)
        ):
            return first  # no format says what comes of a float that the type cannot hold
        if is_float(first.dtype):
            last = own[-1] if own[-1].shape == first.shape else first
            return self._floats(step, last, draw, run, is_positive)
        if edge.is_scaled or (first.dtype.itemsize == 1 and step.operation.macs):
            return _quantized(first, zero, draw, run, is_divisor or family in kinds.ROOTS)
        if family in _ON_INTEGERS:
            return self._integers(step, edge, first, draw, run, is_divisor)
        return first

    def _floats(self, step: Step, own: Array, draw: Draw, run: int, is_positive: bool) -> Array:
        family = step.family
        is_flat = family in kinds.CLAMPS | kinds.COMPARES
        terms = _terms(step)
        is_long = terms > 2 * _SPARSE_TERMS or (
            step.operation.macs is None and bool(self._plan.weights(step))
        )
        if run == 1 and not is_flat and not is_long:
            # The model's own structure, louder and mirrored.
            sizes = np.abs(own, dtype=np.float64)
            louder = own.astype(np.float64) * (4 if is_positive else -4)
            return noise.stored(
                np.where(sizes < _MOST_CLAMPED / 4, louder, sizes.clip(0, 1)), own.dtype
            )
        low, high = np.log2([_LEAST_FLOAT, _MOST_CLAMPED if is_flat else _most_float(step)])
        values = 2.0 ** (low + (high - low) * draw.fractions(own.shape))
        if is_positive:
            return noise.stored(values, own.dtype)
        values = values * np.where(draw.fractions(own.shape) < 0.5, -1, 1)
        if run % 2 and is_long:  # a zero rounds nothing, so a sum of few terms has a narrow bound
            kept = draw.fractions(own.shape) < (_SPARSE_TERMS / terms if terms else 1 / 16)
            return noise.stored(np.where(kept, values, 0), own.dtype)
        # Ties have no one order in a sort, but of equal values an arg max takes the first.
        if family in ("ARGMAX", "ARGMIN"):
            values = _mixed(draw, values, [_MOST_FLOAT, -_MOST_FLOAT], 0.5)
        elif family in ("ISINF", "ISNAN"):
            values = _mixed(draw, values, [np.inf, -np.inf, np.nan], 0.5)
        elif family in kinds.BY_ELEMENT or step.operation.macs:
            values = _mixed(draw, values, [0, 0, 1, -1, 0.5, -2.5, *self._marks(step)], 0.3)
        return noise.stored(values, own.dtype)

    def _integers(
        self, step: Step, edge: Edge, own: Array, draw: Draw, run: int, is_divisor: bool
    ) -> Array:
        """As large as the op can take with no overflow, which no format defines."""
        family, limits, marks = step.family, np.iinfo(own.dtype), self._marks(step)
        most = float(_SMALL)
        if edge in self._unbounded and run % 2:
            most = _PAST_INT32 if family in _ARITHMETIC else _PAST_FLOAT32
        most, is_signed = min(most, limits.max // 2), bool(limits.min)
        if family == "CAST" and (result := step.outputs[0].dtype) and result is not DType.BOOL:
            least, greatest = (-_MOST_CLAMPED, _MOST_CLAMPED) if result.is_float else result.limits
            most = most if result.is_float and result.bits > 16 else min(most, greatest)
            is_signed &= least < 0
        if family in kinds.ADDS | kinds.MULTIPLIES | {"REDUCESUM", "CUMSUM", "NEG"}:
            constants = [np.abs(x, dtype=np.float64).max(initial=0) for x in self._constants(step)]
            room = min(limits.max, 2**52) / 2
            if family in kinds.MULTIPLIES:
                most = min(most, room / max(constants) if any(constants) else room**0.5 / 2)
            else:
                terms = len(step.operation.inputs) if family in ("ADD", "SUB", "ADDN") else own.size
                most = min(most, (room - sum(constants)) / max(terms, len(step.operation.inputs)))
            if most < 2 or (not limits.min and family in ("SUB", "NEG", "SQUAREDDIFFERENCE")):
                return own
        values = np.floor(most * draw.fractions(own.shape))
        values = values * np.where(draw.fractions(own.shape) < 0.5, -1 if is_signed else 1, 1)
        near = [mark + x for mark in [0, *marks] for x in (-1, 0, 1)]
        most = limits.max if family in kinds.COMPARES | kinds.CLAMPS else most
        values = _mixed(
            draw, values, [x for x in near if max(limits.min, -most * is_signed) <= x <= most], 0.3
        )
        return np.where(is_divisor & (values == 0), 1, values).astype(own.dtype)

    def _marks(self, step: Step) -> list[float]:
        """Its few constants, such as a clamp's limits or what it compares with."""
        small = (x.ravel().tolist() for x in self._constants(step) if x.size <= 4)
        is_elementwise = step.family in kinds.BY_ELEMENT - kinds.MOVES
        most = 2**31 if step.family in kinds.COMPARES | kinds.CLAMPS else _MOST_FLOAT
        return [float(x) for values in small for x in values if is_elementwise and abs(x) <= most]

    def _constants(self, step: Step) -> list[Array]:
        found = []
        for edge in step.operation.inputs if step.family in kinds.BY_ELEMENT else ():
            with contextlib.suppress(UnimportableError):
                found += [self._constant(edge)] if edge and self._plan.is_constant(edge) else []
        return found


def _from_outside(
    steps: Sequence[Step], own: Mapping[Edge, Sequence[Array]]
) -> dict[Edge, Sequence[Array]]:
    made = {edge for step in steps for edge in step.outputs}
    return {edge: own[edge] for step in steps for edge in step.inputs if edge not in made}


def _most_float(step: Step) -> float:
    """Past the point where an exp overflows, or where a quantizer saturates."""
    ranges = (max(x.scales) * 2**x.dtype.bits for x in step.outputs if x.is_scaled and x.dtype)
    most = _PAST_EXP if step.family in kinds.LEVELS_OFF else _MOST_FLOAT
    return min(max([most, *(2 * each for each in ranges)]), _MOST_CLAMPED)


def _terms(step: Step) -> int:
    """Of each of its sums, or 0 if the file does not tell."""
    return (step.operation.macs or 0) // max(step.outputs[0].size, 1)


def _quantized(own: Array, zero: int, draw: Draw, run: int, is_positive: bool) -> Array:
    """From all of the type, and then mostly from its ends."""
    limits = np.iinfo(own.dtype)
    low = zero + 1 if is_positive else limits.min
    if low > limits.max:
        return own
    if run % 2:
        ends = _mixed(draw, np.full(own.shape, limits.max), [low, max(zero, low)], 0.6)
        return ends.astype(own.dtype)
    return draw.integers(low, limits.max, own.shape).astype(own.dtype)


def _mixed(draw: Draw, values: Array, marks: Sequence[float], share: float) -> Array:
    """With that share of them replaced by marks."""
    picked = np.array(marks, np.float64)[draw.integers(0, len(marks) - 1, values.shape)]
    return np.where(draw.fractions(values.shape) < share, picked, values)
