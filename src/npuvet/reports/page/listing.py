"""The results as the page's script holds them: in columns, with each repeated text kept once."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from npuvet.judge.verdict import Heat, Result
from npuvet.printable import printable

_MOST_SIDE, _MOST_CHANNELS = 16, 64


@dataclass(frozen=True)
class Row:
    result: Result
    facets: Mapping[str, str] = field(default_factory=dict)
    """What it can be filtered by, beyond its verdict, op and type."""
    before: Result | None = None
    """In a comparison, the same case in the old run."""


class _Texts:
    """Numbers each different text. The empty one is 0."""

    def __init__(self) -> None:
        self._numbers = {"": 0}

    def number(self, text: str) -> int:
        return self._numbers.setdefault(text, len(self._numbers))

    def all(self) -> list[str]:
        return list(map(printable, self._numbers))


def listing(rows: Sequence[Row]) -> dict[str, Any]:
    """`results.js` reads this."""
    texts = _Texts()
    columns: dict[str, Iterable[str]] = {
        "verdict": (row.result.verdict.value for row in rows),
        "op": (row.result.op for row in rows),
        "type": (row.result.dtype for row in rows),
    }
    for name in dict.fromkeys(name for row in rows for name in row.facets):
        columns[name] = [row.facets.get(name, "") for row in rows]
    return {
        "cases": [printable(row.result.case, one_line=True) for row in rows],
        "facets": {name: list(map(texts.number, column)) for name, column in columns.items()},
        "details": [_details(row, texts) or 0 for row in rows],
        "texts": texts.all(),
    }


def heat_record(heat: Heat) -> dict[str, Any]:
    """Cut to the sizes that npuvet writes, so that an edited file cannot stall the page."""
    return {
        "shape": heat.shape,
        "positions": [row[:_MOST_SIDE] for row in heat.positions[:_MOST_SIDE]],
        "channels": heat.channels[:_MOST_CHANNELS],
    }


def _details(row: Row, texts: _Texts) -> dict[str, Any]:
    result, found, before = row.result, row.result.explanation, row.before
    strain = result.strain
    said = {
        "diagnosis": result.diagnosis,
        "cause": found.cause if found else "",
        "fault": found.fault if found else "",
        "where": found.where if found else "",
        "how": found.how if found else "",
        "observed": result.observed or "",
        "rounding": "" if result.rounding is None else ", ".join(result.rounding) or "none known",
        "strain": "" if strain is None or math.isnan(strain) else f"{strain:.3g} of the limit",
        "reference": result.reference,
        "warnings": "\n".join(result.warnings),
        "board": result.board,
        "passes_on": result.passes_on,
        "incidents": "\n".join(result.incidents),
        "was": before.verdict if before else "",
        "before": before.diagnosis if before else "",
        "log": result.log,
    }
    details: dict[str, Any] = {key: texts.number(text) for key, text in said.items() if text}
    if found and found.heat:
        details["heat"] = heat_record(found.heat)
    return details
