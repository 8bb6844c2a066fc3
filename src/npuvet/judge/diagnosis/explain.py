"""Gathers the evidence of a failure, and explains it as far as the evidence goes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from npuvet.graph import Graph
from npuvet.judge import compare
from npuvet.judge.diagnosis import how, where
from npuvet.judge.diagnosis.evidence import NOT_COMPUTABLE, Evidence, Replay, Sighting
from npuvet.judge.diagnosis.faults import FAULTS, Fault
from npuvet.judge.verdict import Explanation, Mismatch
from npuvet.precision import Arithmetic
from npuvet.tensor import Array

_RUNS_LOOKED_AT = 4
_VALUES_LOOKED_AT = 1 << 12  # past which two runs are plenty
_ENOUGH_BITS = 16  # of evidence: there are a few hundred forms, each of which could fit by chance

# A run's graph, unless npuvet has none for the op, and its inputs.
Source = Callable[[int], tuple[Graph | None, Sequence[Array]]]


def gather(
    actual: compare.Outputs,
    expected: compare.Expected,
    exact: Callable[[int], Sequence[Array]],
    source: Source,
    mismatch: Mismatch,
    arithmetic: Arithmetic,
    tolerance: float,
) -> Evidence:
    """The worst run, and other wrong ones before any that are right."""
    output, worst = mismatch.output, mismatch.run - 1
    history = [outputs[output] for outputs in actual]
    masks = [
        compare.excess(array, bounds[output]) > tolerance
        for array, bounds in zip(history, expected, strict=True)
    ]
    wrong_runs = [run for run, mask in enumerate(masks) if mask.any()]
    count = _RUNS_LOOKED_AT if history[worst].size < _VALUES_LOOKED_AT else 2
    sightings = [
        Sighting(n, history[n], expected[n][output], exact(n)[output], masks[n], *source(n))
        for n in list(dict.fromkeys([worst, *wrong_runs, *range(len(history))]))[:count]
    ]
    return Evidence(sightings, history, wrong_runs, output, arithmetic, tolerance)


def explain(evidence: Evidence, suspects: Iterable[str] | None = None) -> Explanation:
    """It tries every known fault, or only the `suspects`.

    A cause is named only if it alone gives all the values that were looked at, and those are too
    many or too far off for that to be chance.
    """
    names = FAULTS if suspects is None else suspects
    with np.errstate(all="ignore"):
        manner = how.how(evidence)
        # A fault that gives what the run before gave does so by coincidence.
        is_old = how.is_left_over(evidence)
        fitting = {} if is_old else _fitting(evidence, [FAULTS[name] for name in names])
        is_alone = len(fitting) == 1 and not _is_a_gain(evidence)
        name, forms = next(iter(fitting.items())) if is_alone else ("", [])
        is_sure = is_alone and _bits(evidence) >= _ENOUGH_BITS
        return Explanation(
            fault=name if is_sure else "",
            cause=forms[0] if is_sure else "",
            forms=tuple(forms),
            fits=tuple(fitting),
            where=where.where(evidence),
            how=manner.words,
            pattern=manner.kind,
            is_partial=suspects is not None,
            heat=where.heat(evidence),
        )


def describe(explanation: Explanation) -> str:
    """The lines that it adds to a failure's diagnosis."""
    cause = f"\ncause, reproduced: {explanation.cause}" if explanation.cause else ""
    cause += ", or a like form of that fault" * bool(cause and explanation.forms[1:])
    return f"wrong values are {explanation.where}, and {explanation.how}{cause}"


def _fitting(evidence: Evidence, faults: Sequence[Fault]) -> dict[str, list[str]]:
    """Each fault of which one form gives every run's values, with the words of all that do."""
    if any(each.graph is None for each in evidence.sightings):
        return {}
    replays = [Replay(evidence, each) for each in evidence.sightings]
    fitting = {}
    for fault in (fault for fault in faults if fault.can_touch(replays[0].graph)):
        forms: list[str] | None = None
        for sighting, replay in zip(evidence.sightings, replays, strict=True):
            admitted = _forms(evidence, sighting, fault, replay)
            # A form that does not arise in a run leaves it right.
            is_right = not sighting.wrong.any()
            forms = [words for words in forms or admitted if admitted.get(words, is_right)]
            if not forms:
                break
        if forms:
            fitting[fault.name] = forms
    return fitting


def _forms(evidence: Evidence, sighting: Sighting, fault: Fault, replay: Replay) -> dict[str, bool]:
    """Whether each form of a fault gives one run's values."""
    admitted: dict[str, bool] = {}
    with contextlib.suppress(*NOT_COMPUTABLE):
        for words, bounds in fault.forms(replay):
            admitted[words] = admitted.get(words) or evidence.admits(sighting, bounds)
    return admitted


def _is_a_gain(evidence: Evidence) -> bool:
    """Whether a factor near 1 gives the values too. Many faults look like that in some case."""
    found = how.factors(evidence) if evidence.tensor.is_scaled else None
    return found is not None and found[1] > 0.9 and found[0] < 1.1 and not found[0] <= 1 <= found[1]


def _bits(evidence: Evidence) -> float:
    """How unlikely a wrong guess is to hit the wrong values.

    One that is off by d could as well have been anywhere within d. Values that repeat, as at a
    clamp, count for little.
    """
    actual = evidence.where_wrong(lambda each: each.actual)
    exact = evidence.where_wrong(lambda each: each.exact)
    highs = evidence.where_wrong(lambda each: each.expected.high)
    width = (
        highs - evidence.where_wrong(lambda each: each.expected.low)
        if evidence.tensor.dtype.is_float
        else 1.5
    )
    bits = np.nan_to_num(np.log2(2 * np.abs(actual - exact) / width), nan=1).clip(1, 8)
    _, first = np.unique(actual, return_index=True)
    return float(bits[first].sum() + (len(actual) - len(first)) / 2)
