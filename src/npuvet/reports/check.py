"""A check in the terminal: a few lines for each model, and then the verdict."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from npuvet.judge.agreement import short
from npuvet.judge.check import (
    ACCURACY,
    EXPECT,
    NO_REFERENCE,
    STEPS,
    WHOLE,
    ModelResult,
    is_failure,
    is_wrong,
)
from npuvet.judge.verdict import UNTESTED, Agreement, Result, Verdict
from npuvet.outcome import Reason
from npuvet.reports.accuracy import gate_facts
from npuvet.reports.notices import on_board, only_there
from npuvet.reports.reach import reach_facts
from npuvet.reports.steps import error_facts, extent, feeding_facts

WHOLE_TITLES = {WHOLE: "whole model", STEPS: "steps", EXPECT: "saved outputs", ACCURACY: "accuracy"}

_LOG_LINES = 6
_LISTED = 12  # ops, or outputs
_NAMED = 3


def model_lines(model: ModelResult, options: Sequence[str] | None) -> Iterator[str]:
    """What goes under a model's verdict. With `options` for it, that ends in a command."""
    ops = model.ops
    for result in model.wholes:
        if stepping := result.stepping:
            yield f"{extent(stepping)}, then a second sequence: {result.verdict}"
            yield from details(result)
            facts = (*feeding_facts(stepping), *error_facts(stepping))
            yield from (f"  {heading}: {said}" for heading, said in facts)
    news = [r for r in ops if is_wrong(r) or r.verdict is Verdict.UNEXPECTED_PASS]
    if news:
        first, *others = sorted(news, key=lambda result: not is_failure(result))
        what = "first wrong op:" if is_failure(first) else "op"
        yield f"{what} {first.op_index} {first.op}, {first.dtype}: {first.verdict}"
        yield from [f"  named {short(first.name)}"] * bool(first.name)
        yield from details(first)
        for verdict in Counter(result.verdict for result in others):
            yield f"also {verdict}: {_ops(r for r in others if r.verdict is verdict)}"
    counts = Counter(result.verdict for result in ops)
    if ops:
        yield f"each op alone: {', '.join(f'{count:,} {v}' for v, count in counts.items())}"
    if model.fallen_back:
        yield f"  not run by the device: {_ops(model.fallen_back)}"
        lost = [r for r in model.fallen_back if r.reason is Reason.REGRESSION][:_LISTED]
        yield from (f"    {r.case}: {r.diagnosis.splitlines()[0]}" for r in lost)
    for runtime in Counter(r.reference for r in ops if r.reference not in ("", NO_REFERENCE)):
        compared = [r for r in ops if r.reference == runtime and r.verdict not in UNTESTED]
        if compared:
            yield f"  compared with {runtime}, for want of an exact reference: {_ops(compared)}"
    disputed = [r for r in ops if r.verdict is Verdict.PASS and r.reference and r.diagnosis]
    for said in list(Counter(result.diagnosis for result in disputed))[:3]:
        named = _ops(r for r in disputed if r.diagnosis == said)
        yield f"  passed by one reading: {named}: {_one_line(said)}"
    skipped = [result for result in ops if result.verdict is Verdict.SKIP]
    for reason in list(Counter(result.diagnosis for result in skipped))[:3]:
        named = _ops(r for r in skipped if r.diagnosis == reason)
        yield f"  not judged: {named}: {_one_line(reason)[:400]}"

    for result in (each for each in model.wholes if not each.stepping):
        held = f", held to {result.reference}" * (result.reference not in ("", NO_REFERENCE))
        yield f"{WHOLE_TITLES[result.op]}{held}: {result.verdict}"
        yield from details(result)
        if result.losses and not result.losses.quantization:
            yield from (f"  {heading}: {said}" for heading, said in gate_facts(result.losses))
        shown = sorted(result.agreements, key=lambda each: not each.is_wrong)
        shown = shown[: _NAMED if model.stepping else _LISTED]  # the rest are mostly its cache
        yield from (f"  {_agreement(each)}" for each in shown)
    if model.reach and not any(map(is_failure, model.results)):
        yield from (f"{heading}: {said}" for heading, said in reach_facts(model.reach))
    yield from (f"{'warning' if ops else 'note'}: {each}" for each in model.warnings)
    if options is None:
        return
    stepping = model.stepping if model.first_wrong_step is not None else None
    if model.culprit and stepping and not stepping.is_wrong_alone:
        yield f"That step is saved in {model.culprit}. It is wrong only after the steps before it."
    elif model.culprit:
        folder = Path(model.culprit)
        own = (str(x) for x in folder.glob("model.*") if len(x.suffixes) == 1)
        files = [*own, "--input", str(folder / "inputs")]
        board = on_board(next(filter(is_wrong, model.results), model.results[0]))
        yield f"repeat: {shlex.join(['npuvet', 'check', *files, *options, *board])}"
    elif model.first_wrong_op is not None or stepping:
        yield "With --out DIR, the culprit is saved as a model of its own, with its inputs."


def details(result: Result) -> Iterator[str]:
    yield from (f"  {line}" for line in result.diagnosis.splitlines())
    if result.passes_on:
        yield f"  {only_there(result)}"
    if is_wrong(result) and not (result.agreements and result.verdict is Verdict.FAIL):
        said = [line for line in result.log.splitlines() if line.strip()]
        yield from (f"  | {line[:300]}" for line in said[-_LOG_LINES:])


def _one_line(diagnosis: str) -> str:
    return "; ".join(diagnosis.splitlines())


def _ops(results: Iterable[Result]) -> str:
    """Few ops by their indices, and many by kind."""
    every = list(results)
    if len(every) <= _LISTED:
        is_named = len(every) <= _NAMED
        return ", ".join(
            f"{r.op_index} {r.op}" + f" ({short(r.name)})" * bool(r.name and is_named)
            for r in every
        )
    kinds = Counter(result.op for result in every).most_common()
    return ", ".join(f"{kind} ×{count:,}" for kind, count in kinds)


def _agreement(each: Agreement) -> str:
    if each.error == 0:
        return f"{short(each.output)}: identical"
    figures = [
        "NaN or a wrong infinity" if each.error is None else f"error {each.error:.3g}",
        f"spread {each.spread:.3g}" if each.spread else "",
        "" if each.cosine is None else f"cosine {each.cosine:.6f}",
        "" if each.snr_db is None else f"SNR {each.snr_db:.1f} dB",
        "" if each.top1 is None else f"top-1 agreement {each.top1:.1%}",
    ]
    return f"{short(each.output)}: {', '.join(filter(None, figures))}"
