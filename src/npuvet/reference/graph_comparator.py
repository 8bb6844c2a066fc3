"""Holds a graph's outputs to the spread of sound rounding, and confirms each alarm op by op."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from npuvet.bounds import Bounds
from npuvet.graph import Graph
from npuvet.judge import agreement, compare
from npuvet.judge.comparators import Bounded, Pooled
from npuvet.judge.compare import Expected, Outputs
from npuvet.judge.ruling import Comparator, Ruling
from npuvet.judge.spread import Spread
from npuvet.judge.verdict import Verdict
from npuvet.ops import reference
from npuvet.outcome import Reason
from npuvet.precision import OutOfRangeError
from npuvet.reference.answer import ReferenceOptions
from npuvet.reference.graph_pass import GraphPass
from npuvet.suites.built_case import BuiltCase
from npuvet.tensor import Array, Tensor, computable

# Runs a graph on the device with the case's inputs. It gives no outputs if the device cannot.
Rerun = Callable[[Graph], Outputs]

_FUSED = "with its inner tensors as outputs too, every op is right"


class GraphComparator(Comparator):
    """Ranges that are carried through many ops grow too wide to show a fault, so there are three
    other steps, each taken only if the one before has not passed the outputs:

    1. Each output is held to what its own op allows, as if all before it had rounded to nearest.
    2. They are held to the spread of noisy runs, as a whole model is.
    3. The device runs the graph again with every tensor as an output. If each op is then right on
       the operands that the device gave it, the first outputs are held to those. So no rare
       rounding that the noisy runs have missed is taken for a fault.
    """

    def __init__(self, built: BuiltCase, options: ReferenceOptions) -> None:
        self._built, self._options = built, options
        self.rerun: Rerun = lambda _: ()
        self._found: dict[tuple[tuple[int, ...], ReferenceOptions], list[Spread]] = {}

    @cached_property
    def own_bounds(self) -> Expected:
        """Those of the first step, or none if the precision cannot hold the values."""
        with contextlib.suppress(OutOfRangeError):
            return [list(map(each.bounds, each.graph.outputs)) for each in self._passes]
        return []

    @cached_property
    def expected(self) -> Expected:
        """A range for each value, past which it is wrong alone. Raises OutOfRangeError."""
        if not self.own_bounds:
            raise OutOfRangeError
        if self._is_shallow:
            return self.own_bounds
        places = tuple(range(len(self._built.graph.outputs)))
        spreads = self._spreads(places, self._options.sharper(louder=True))
        columns = zip(*(each.ranges() for each in spreads), strict=True)
        return [list(map(_widened, *run)) for run in zip(self.own_bounds, columns, strict=True)]

    def rule(self, runs: Outputs) -> Ruling:
        options = self._options
        first = Bounded(
            expected=self.own_bounds,
            exact=self._exact,
            tolerance=options.tolerance,
            precision=options.arithmetic.precision,
        ).rule(runs)
        if first.reason is not Reason.WRONG_VALUES or self._is_shallow:
            return first
        try:
            return self._by_spread(runs)
        except OutOfRangeError:
            return Bounded(
                expected=(), exact=self._exact, precision=options.arithmetic.precision
            ).rule(runs)

    def _by_spread(self, runs: Outputs) -> Ruling:
        """For the outputs that the first step has not passed."""
        options, pairs = self._options, list(zip(runs, self.own_bounds, strict=True))
        places = tuple(
            place
            for place in range(len(runs[0]))
            if not all(bounds[place].hold(arrays[place]).all() for arrays, bounds in pairs)
        )

        def picked(every: Outputs) -> Outputs:
            return [[arrays[place] for place in places] for arrays in every]

        pooled = Pooled(
            spreads=self._spreads(places, options),
            sharpened=lambda louder: self._spreads(places, options.sharper(louder=louder)),
            tolerance=options.tolerance,
        )
        ruling = pooled.rule(picked(runs))
        is_blind = any(each.blind for each in ruling.agreements)
        if ruling.verdict is Verdict.PASS and not is_blind:
            return Ruling(Verdict.PASS)
        note, shown = self._op_by_op()
        if shown and _are_same(picked(runs), picked(shown)):
            return Ruling(Verdict.PASS)
        if ruling.verdict is not Verdict.FAIL:
            # A compiler may compute an op from earlier tensors, so that step alone blames nobody.
            if note and not shown:
                return Ruling(Verdict.SKIP, Reason.CANNOT_FAIL, agreement.BLIND)
            return replace(ruling, agreements=())
        if shown:
            saved = list(zip(*picked(shown), strict=True))
            if replace(pooled, saved=saved).rule(picked(runs)).verdict is not Verdict.FAIL:
                return Ruling(Verdict.PASS)
        mismatch = compare.wrong_values(runs, self.expected, 0, self._exact)
        said = compare.describe(mismatch).partition("\n")[0] if mismatch else ""
        diagnosis = "\n".join(filter(None, (said, ruling.diagnosis.partition("\n")[0], note)))
        return Ruling(Verdict.FAIL, Reason.WRONG_VALUES, diagnosis, mismatch)

    def _op_by_op(self) -> tuple[str, Outputs]:
        """What that shows in words, and if every op is right, the graph's own outputs."""
        graph = self._built.graph
        results = tuple(x for node in graph.nodes for x in node.outputs)
        runs = self.rerun(replace(graph, outputs=results))
        if not runs:
            return "", ()
        for number, (each, arrays) in enumerate(zip(self._passes, runs, strict=True)):
            with np.errstate(all="ignore"):
                wrong = self._first_wrong(each, arrays)
            if wrong:
                said = "is wrong on the operands that the device gave it"
                return f"{wrong} {said} in run {number + 1}", ()
        return _FUSED, [[arrays[results.index(x)] for x in graph.outputs] for arrays in runs]

    def _first_wrong(self, forward: GraphPass, arrays: Sequence[Array]) -> str:
        graph, arithmetic = forward.graph, self._options.arithmetic
        results = [x for node in graph.nodes for x in node.outputs]
        if len(arrays) != len(results):
            return "the number of outputs"
        given = {x: Bounds.known(held) for x, held in forward.held.items()}
        # A device may also pass on a result before it has rounded it.
        unrounded = dict(given)
        actual = dict(zip(results, arrays, strict=True))

        def is_right(x: Tensor, bounds: Bounds) -> bool:
            runs, expected = [[actual[x]]], [[bounds]]
            return not compare.wrong_form(runs, expected) and bool(
                (compare.excess(actual[x], bounds) <= self._options.tolerance).all()
            )

        for node in graph.nodes:
            read = (computable(actual[x]) for x in node.inputs if x in actual)
            if not all(np.isfinite(values).all() for values in read):
                raise OutOfRangeError  # a sound rounding has left an op's domain, or overflowed
            for state in (given, unrounded):
                found = reference.of_node(node, [state[x] for x in node.inputs], arithmetic)
                if all(map(is_right, node.outputs, found)):
                    break
            else:
                return node.outputs[0].name
            for x, bounds in zip(node.outputs, found, strict=True):
                given[x] = Bounds.known(x.holding(actual[x]))
                unrounded[x] = given[x] if x.is_whole else bounds.spanning(_unrounded(given[x]))
        return ""

    @cached_property
    def _passes(self) -> list[GraphPass]:
        built = self._built
        return [GraphPass(built.graph_of(n), x, self._options) for n, x in enumerate(built.runs)]

    @cached_property
    def _is_shallow(self) -> bool:
        """Whether no op reads another, so that their own bounds are all there is to say."""
        nodes = self._built.graph.nodes
        return {x for node in nodes for x in node.outputs}.isdisjoint(
            x for node in nodes for x in node.inputs
        )

    def _exact(self, run: int) -> list[Array]:
        each = self._passes[run]
        return [each.exact[x] for x in each.graph.outputs]

    def _spreads(self, places: tuple[int, ...], options: ReferenceOptions) -> list[Spread]:
        if (places, options) not in self._found:
            first = self._passes[0]
            spreads = {place: first.blank_spread(first.graph.outputs[place]) for place in places}
            for each in self._passes:
                each.add_to(spreads, options)
            self._found[places, options] = list(spreads.values())
        return self._found[places, options]


def expected_of(built: BuiltCase, options: ReferenceOptions) -> Expected:
    """A range for each value of any case. Raises OutOfRangeError."""
    if built.is_deep:
        return GraphComparator(built, options).expected
    return built.every_bounds(options.arithmetic)


def _widened(own: Bounds, likely: tuple[Array, Array]) -> Bounds:
    x, (low, high) = own.tensor, likely
    if x.is_whole:  # an index or a flag that noise can move may be any
        ends = zip(np.array(x.dtype.limits, x.dtype.numpy), own.storable(), strict=True)
        return Bounds(x, *(np.where(low < high, end, sure) for end, sure in ends))
    least, most = (-np.inf, np.inf) if x.dtype.is_float else x.dtype.limits
    low, high = np.minimum(low, own.low), np.maximum(high, own.high)
    return Bounds(x, np.asarray(np.fmax(low, least)), np.asarray(np.fmin(high, most)))


def _unrounded(known: Bounds) -> Bounds:
    """All that rounds to these floats."""
    if (held := known.tensor.dtype.format) is None:
        return known
    values = known.low.astype(np.float64)
    room = np.nan_to_num(held.rounding_error(np.abs(values)), posinf=0)
    return Bounds(known.tensor, np.asarray(values - room), np.asarray(values + room))


def _are_same(runs: Outputs, others: Outputs) -> bool:
    pairs = (pair for both in zip(runs, others, strict=True) for pair in zip(*both, strict=True))
    return all(a.tobytes() == b.tobytes() for a, b in pairs)
