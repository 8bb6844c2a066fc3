"""What the user's inputs are called, and the right class of each."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from npuvet.errors import NpuvetError
from npuvet.judge.scoring import Gates, Scores
from npuvet.reference.inputs.loading import Loaded
from npuvet.reference.inputs.options import MOST_INPUTS, Inputs
from npuvet.reference.inputs.truth import Truth


@dataclass(frozen=True)
class Roster:
    names: list[str]
    classes: list[int | None]
    source: str = ""
    """Where the classes come from."""
    doubt: str = ""
    """Why folders were not taken for classes."""


def roster(every: Iterable[Loaded], inputs: Inputs, scores: Scores | None, gates: Gates) -> Roster:
    """It reads every input, so that a bad one is refused before any work. Raises NpuvetError."""
    classes, is_asked = (
        scores.classes * scores.is_one_row if scores else 0,
        inputs.truth or inputs.labels,
    )
    if is_asked and not classes:
        raise NpuvetError("no output holds one row of scores, so an input cannot have a class.")
    truth, names, found = Truth(inputs, classes), list[str](), list[int | None]()
    given = {Path(word) for word in inputs.files}
    for number, each in enumerate(every):
        if number == MOST_INPUTS:
            raise NpuvetError(f"the inputs pass the limit of {MOST_INPUTS:,}. Use --count.")
        folder = each.path.parent
        is_inside = folder.parent in given and folder.name != each.name
        names.append(f"{folder.name}/" * is_inside + each.name)
        found.append(truth.of(number, each))
    truth.require_count(len(names))
    has_truth = any(each is not None for each in found)
    if not has_truth and (is_asked or (truth.doubt and gates.min_accuracy is not None)):
        advice = "--labels names the classes, and --truth FILE gives that of each input"
        raise NpuvetError(f"the inputs have no classes: {truth.doubt or advice}.")
    gates.require_figures(scores, has_truth=has_truth)
    return Roster(names, found, truth.source * has_truth, truth.doubt)
