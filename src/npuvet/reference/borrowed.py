"""Answers for a step from the format's reference runtimes, and tells whether they agree."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from npuvet.formats import kinds
from npuvet.formats.network import Edge
from npuvet.formats.steps import Plan, Step
from npuvet.judge import compare
from npuvet.judge.readings import Drawn
from npuvet.judge.verdict import Verdict
from npuvet.reference.answer import Answer, NoReferenceError, ReferenceOptions, RejectedError, Runs
from npuvet.reference.kernel import Kernel, Operands, UnlikeError
from npuvet.reference.out_of_range import MILDEST_FILL
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.tensor import Array, format_of, is_float

_ORDERING = re.compile("^RELU|CLIP|(?<!SOFT)MAX|MIN|TOPK")


def answer(
    plan: Plan,
    step: Step,
    operands: Mapping[Edge, Runs],
    count: int,
    options: ReferenceOptions,
    runtimes: ReferenceRuntimes,
    names: Sequence[str],
) -> Answer:
    """For `count` inputs, from the first of these runtimes that has one. Raises NoReferenceError.

    The next runtime is asked too. ONNX's evaluator is wrong on some float ops, of old opsets above
    all, so where the two disagree the second's answer leads and the first's is its rival.
    """
    kernel = Kernel(plan, step, options, runtimes, names)
    plain = [tuple(operands[edge][0][number] for edge in step.inputs) for number in range(count)]
    if len(names) > 1:
        (outputs,) = kernel.results([plain])
        others = names[names.index(kernel.runtime) + 1 :]
        other = Kernel(plan, step, options, runtimes, others)
        if others and step.is_random:
            agreeing = _draws_alike(other, plain, outputs)
            return replace(kernel.answer(operands, count), agreeing=agreeing)
        if others and (options.noisy_runs or options.bounded):
            return _compared(kernel, other, operands, plain, outputs)
    return _if_defined(kernel.answer(operands, count))


def _draws_alike(
    other: Kernel, plain: Sequence[Operands], outputs: Sequence[Sequence[Array]]
) -> list[str]:
    """The other runtime's name, if its draws have the same distribution."""
    try:
        ruling = Drawn(like=outputs, is_one_draw=True).rule(other.results([plain])[0])
    except NoReferenceError:
        return []
    return [other.runtime] if ruling.verdict is Verdict.PASS else []


def _compared(
    kernel: Kernel,
    other: Kernel,
    operands: Mapping[Edge, Runs],
    plain: Sequence[Operands],
    outputs: Sequence[Sequence[Array]],
) -> Answer:
    count = len(plain)
    try:
        # Where they agree, the second runtime does the many further runs, since it is the fast one.
        with contextlib.suppress(UnlikeError):
            first = other.answer(operands, count, outputs, kernel.runtime)
            if _is_within(other.results([plain])[0], first):
                return _if_defined(replace(first, agreeing=[other.runtime]))
        second = other.answer(operands, count)
    except NoReferenceError as error:
        first = _if_defined(kernel.answer(operands, count))
        if not isinstance(error, RejectedError) or first.unjudged or first.step.operation.dispute:
            return first
        # The evaluator checks little, and so also has an answer outside an op's domain.
        return replace(first, unjudged=f"its operands may be invalid: {error}", is_invalid=True)
    first = _if_defined(kernel.answer(operands, count))
    if first.unjudged:
        return first
    if not first.step.operation.dispute:
        is_alike = not compare.wrong_form(second.exact, first.expected)
        is_real = any(x.is_scaled for x in (*first.step.inputs, *first.step.outputs))
        if (
            is_alike
            and not is_real
            and not any(is_float(x.dtype) for x in (*plain[0], *outputs[0]))
        ):
            return first  # plain integer arithmetic in NumPy, which no fast kernel outranks
        if is_alike and _is_rounding(second.exact, first):
            # Either may be the coarser one, and a device as good as the other must pass.
            both = other.answer(operands, count, outputs, kernel.runtime, spans=True)
            return replace(both, agreeing=[other.runtime], has_gap=True)
        if len(fitting := [each for each in (second, first) if _is_as_declared(each)]) == 1:
            return fitting[0]
    return replace(second, rival=replace(first, operands={}))


def _is_within(outputs: Sequence[Sequence[Array]], found: Answer) -> bool:
    return not compare.wrong_form(outputs, found.expected) and not compare.wrong_values(
        outputs, found.expected, 0, found.exact.__getitem__
    )


def _if_defined(found: Answer) -> Answer:
    if _divides_by_zero(found.step, found.operands):
        return replace(found, unjudged="it divides an integer by zero", is_invalid=True)
    if _is_undefined(found.step, found.operands, found):
        return replace(found, unjudged="it is given NaN or infinity, on which runtimes may differ")
    return found


def _is_as_declared(found: Answer) -> bool:
    """Whether its shapes are those that the file, or the format's own rules, give the results."""
    pairs = zip(found.step.outputs, found.exact[0], strict=True)
    return all(
        edge.shape is None or len(edge.shape) == x.ndim
        if edge.free
        else edge.shape in (None, x.shape)
        for edge, x in pairs
    )


def _is_rounding(second: Sequence[Sequence[Array]], first: Answer) -> bool:
    """Whether two runtimes share half their digits, as they do where many roundings add up."""
    for place in range(len(first.step.outputs)):
        a, b = (np.concatenate([run[place].ravel() for run in x]) for x in (second, first.exact))
        share = math.sqrt(format_of(b.dtype).epsilon / 2) if is_float(b.dtype) else 0
        if not np.array_equal(a[np.isinf(b)], b[np.isinf(b)]):
            return False
        a, b = (x[np.isfinite(b)].astype(np.float64) for x in (a, b))
        if not np.linalg.norm(a - b) <= share * np.linalg.norm(b[b > MILDEST_FILL]):
            return False
    return True


def _is_undefined(step: Step, operands: Mapping[Edge, Runs], found: Answer) -> bool:
    """No format says where a NaN goes in an order, or which integer stands for it or infinity."""
    kind = kinds.family(step.operation)
    floats = [x for runs in operands.values() for x in runs[0] if is_float(x.dtype)]
    if kind.startswith(("QUANTIZE", "CAST")) and found.exact[0][0].dtype.kind in "iu":
        return not all(np.isfinite(x).all() for x in floats)
    return bool(_ORDERING.search(kind)) and any(np.isnan(x).any() for x in floats)


def _divides_by_zero(step: Step, operands: Mapping[Edge, Runs]) -> bool:
    edges = step.operation.inputs[1:] if step.family in kinds.DIVIDES else ()
    divisors = (
        x
        for edge in edges
        if edge and edge in operands and not edge.is_scaled
        for x in operands[edge][0]
    )
    return any(not is_float(x.dtype) and not x.all() for x in divisors)
