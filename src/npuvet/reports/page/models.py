"""A check's models as the page shows them: a card for each, with its error layer by layer."""

from __future__ import annotations

import math
from dataclasses import dataclass

from npuvet.judge.agreement import short
from npuvet.judge.check import Check, ModelResult, is_failure
from npuvet.judge.verdict import UNTESTED, Result, Verdict
from npuvet.printable import printable
from npuvet.reports.reach import reach_facts
from npuvet.reports.steps import error_facts, feeding_facts

# For `figures.js`: an op's index, name and verdict, whether it failed, and its strain.
Layer = tuple[int, str, str, bool, float | None]


@dataclass(frozen=True)
class Card:
    model: ModelResult
    verdict: str
    first_wrong: Result | None
    layers: list[Layer]

    @property
    def is_plain(self) -> bool:
        return self.verdict == Verdict.PASS and self.model.is_plain_pass

    @property
    def reach(self) -> list[tuple[str, str]]:
        return list(reach_facts(self.model.reach)) if self.model.reach else []

    @property
    def steps(self) -> list[tuple[str, str]]:
        stepping = self.model.stepping
        return [*feeding_facts(stepping), *error_facts(stepping)] if stepping else []


def cards(check: Check) -> list[Card]:
    """Those with a wrong op come first."""
    last = check.results[-1] if check.results else None
    made = []
    for model in check.models:
        # Models run in turn, so only the last that was begun can be partly done.
        is_cut = bool(check.stopped) and (
            not model.results or any(r is last for r in model.results)
        )
        is_open = is_cut and model.verdict in (Verdict.PASS, *UNTESTED)
        index = model.first_wrong_op
        wrong = next((result for result in model.ops if result.op_index == index), None)
        layers = [_layer(result) for result in model.ops]
        verdict = "incomplete" if is_open else model.verdict.value
        made.append(Card(model, verdict, None if index is None else wrong, layers))
    return sorted(made, key=lambda card: not any(map(is_failure, card.model.results)))


def _layer(result: Result) -> Layer:
    strain = result.strain
    figure = strain if strain is not None and math.isfinite(strain) else None
    name = printable(f"{result.op} {short(result.name)}".strip())
    return result.op_index or 0, name, result.verdict, is_failure(result), figure
