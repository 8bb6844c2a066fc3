"""A model's accuracy in the terminal: the whole, the layers, and then the answer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from npuvet.judge.accuracy import Accuracy
from npuvet.judge.losses import Losses
from npuvet.reports import accuracy
from npuvet.reports.check import model_lines
from npuvet.reports.terminal import TerminalReport
from npuvet.reports.text import columns, hanging

_ALL, _LOSSIEST = 24, 12  # layers


def conclude(console: Console, options: Sequence[str], run: Accuracy, *, in_full: bool) -> None:
    losses, (model,) = run.losses, run.models
    if run.device_at_fault is False:
        whole, gated = model.wholes
        news = [f"whole model: {whole.diagnosis}"] * bool(whole.diagnosis)
        news += gated.diagnosis.splitlines() * gated.unexpected
        news += [f"warning: {warning}" for warning in model.warnings]
    else:
        news = list(model_lines(model, options))
    parts = _whole(model.path, losses), _layers(losses, in_full=in_full), news, _answer(run)
    for lines in filter(None, map(list, parts)):
        console.print(Text("".join(f"{hanging(line)}\n" for line in lines)))
    TerminalReport(console, options).close(run)


def _whole(path: str, losses: Losses) -> Iterator[str]:
    if losses.quantization:
        yield f"{path} against {losses.float_model}, on {losses.quantization.inputs:,} inputs"
        yield from columns([accuracy.WHOLE_HEADINGS, *accuracy.whole_rows(losses)], slice(1, None))
        yield from (f"{heading}: {said}" for heading, said in accuracy.class_facts(losses))


def _layers(losses: Losses, *, in_full: bool) -> Iterator[str]:
    shown = losses.layers
    said = f"{len(shown):,} layers, on {losses.layer_inputs:,} inputs"
    if len(shown) > _ALL and not in_full:
        picked = losses.lossy[:_LOSSIEST] + [x for x in shown if x.is_wrong][:_LOSSIEST]
        shown = [layer for layer in shown if layer in picked]
        said = f"{len(shown)} that stand out among {said}; --layers lists all"
    if losses.layers:
        yield f"{said}. {accuracy.LEGEND}"
    if shown:
        yield from columns([accuracy.LAYER_HEADINGS, *map(accuracy.layer_row, shown)], slice(2, -1))
    yield from (f"{heading}: {said}" for heading, said in accuracy.unmatched_facts(losses))


def _answer(run: Accuracy) -> Iterator[str]:
    yield from accuracy.answer(run)
    if rows := list(accuracy.cost_rows(run.losses)):
        yield f"These cost most. Each was kept in float, on {run.losses.win_back_inputs} inputs:"
        yield from columns([accuracy.COST_HEADINGS, *rows], slice(0))
