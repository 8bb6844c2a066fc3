"""A model's outputs at a glance: their first values, or the greatest scores with their labels."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from npuvet.errors import NpuvetError
from npuvet.reports.outputs import Outputs, rows
from npuvet.reports.text import read_lines
from npuvet.tensor import Array

_TOP = 5
_MOST_VALUES = 4096  # of an output that are listed; a file has them all
_MOST_ROWS = 256
_VALUES_SHOWN = 16
_NUMBERED = re.compile(r"""(["']?)([0-9]{1,9})\1(?:\s*[:,;]\s*|\s+)(.+)""")


@dataclass(frozen=True)
class Labels:
    names: Mapping[int, str]
    are_numbered: bool

    @classmethod
    def read(cls, path: Path) -> Labels:
        """A label on each line, perhaps each with its number in front."""
        lines = [line for _, line in read_lines(path) if line]
        if not lines:
            raise NpuvetError(f"{path} holds no labels.")
        if re.match(r"\{\s*[\"']?[0-9]", "".join(lines[:2])) and lines[-1].endswith("}"):
            lines = list(filter(None, map(str.strip, "\n".join(lines)[1:-1].split("\n"))))
        found = map(_NUMBERED.fullmatch, lines)
        numbered = {int(each[2]): bare(each[3]) for each in found if each}
        are_numbered = len(numbered) == len(lines) and min(numbered) <= 1
        return cls(numbered if are_numbered else dict(enumerate(map(bare, lines))), are_numbered)

    def fit(self, classes: int) -> bool:
        """With one label too few and no numbers, every class could get its neighbour's name."""
        return max(self.names) < classes if self.are_numbered else len(self.names) == classes

    def require_fit(self, classes: Sequence[int]) -> None:
        """Those of one of a model's outputs."""
        if not any(map(self.fit, classes)):
            raise NpuvetError(
                f"there are {len(self.names):,} labels, and the model's outputs have "
                f"{', '.join(f'{count:,}' for count in classes)} classes. "
                "Is one missing at the start, such as 'background'?"
            )


def bare(label: str) -> str:
    """Without what a spreadsheet, or a list in code, puts around it. A mark alone is a label."""
    label = label.rstrip(",; \t") or label
    quote = label[0]
    if len(label) > 2 and quote in "\"'" and label[-1] == quote:
        return label[1:-1].replace(f"\\{quote}", quote).replace('""', '"')
    return label


def records(outputs: Outputs, top: int | None, labels: Labels | None) -> list[dict[str, Any]]:
    listed, classes = [], []
    for name, array in outputs.arrays.items():
        scores = rows(np.squeeze(array))
        classes.append(scores.shape[1])
        names = labels.names if labels and labels.fit(classes[-1]) else {}
        record = {"name": name, "dtype": array.dtype.name, "shape": array.shape}
        record["values"] = list(map(_number, array.flat[:_MOST_VALUES].tolist()))
        if names or (top and not labels):
            record["top"] = [_top(row, top or _TOP, names) for row in scores[:_MOST_ROWS]]
        listed.append(record)
    if labels:
        labels.require_fit(classes)
    return listed


def _top(row: Array, count: int, names: Mapping[int, str]) -> list[dict[str, Any]]:
    places = np.argsort(-row.astype(np.float64), kind="stable")[:count].tolist()
    return [
        {"index": at, "score": _number(row[at].item()), "label": names.get(at)} for at in places
    ]


def _number(value: float) -> float | str:
    """JSON has no NaN or infinity."""
    return value if math.isfinite(value) else str(value)


def lines(name: str, outputs: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    yield name
    for output in outputs:
        heading = f"  {output['name']}  {output['dtype']}{list(output['shape'])}"
        if "top" not in output:
            more = " ..." * (len(output["values"]) > _VALUES_SHOWN)
            yield f"{heading}  {' '.join(map(_short, output['values'][:_VALUES_SHOWN]))}{more}"
            continue
        for number, row in enumerate(output["top"]):
            yield heading + f"  row {number}" * (len(output["top"]) > 1)
            for each in row:
                score = f"{each['index']:>9}  {_short(each['score']):<12}"
                yield f"{score}{each['label'] or ''}".rstrip()


def _short(value: float | str) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
