"""Scores a model's outputs against a reference's and the right classes, and gates on that."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from npuvet import arguments
from npuvet.errors import NpuvetError
from npuvet.formats.network import Edge
from npuvet.judge.agreement import Closeness, same_top
from npuvet.judge.losses import Flip, Likeness
from npuvet.judge.ruling import Ruling
from npuvet.judge.verdict import Verdict
from npuvet.outcome import Reason
from npuvet.tensor import Array, is_float

_TOP, _MOST_FLIPS = 5, 1000
_SCORES = re.compile("logit|score|prob|softmax|class|conf", re.IGNORECASE)


@dataclass(frozen=True)
class Scores:
    """The output that holds the classes' scores, along the last of its axes that is above 1."""

    place: int
    classes: int
    is_one_row: bool
    name: str = ""
    """Given only if the model has other outputs."""

    @classmethod
    def among(
        cls, edges: Sequence[Edge], outputs: Sequence[Array], wanted: str | None
    ) -> Scores | None:
        """The one that is `wanted`, by name or number. Or else the first of those that are named
        for scores, of those with one row for an input, or of all that hold real numbers."""
        found = []
        for place in real_places(edges, outputs):
            name, sizes = edges[place].name, [n for n in outputs[place].shape if n != 1]
            if sizes and all(sizes) and wanted in (None, name, str(place)):
                found.append(cls(place, sizes[-1], len(sizes) == 1, name * (len(edges) > 1)))
        if wanted is not None and not found:
            names = ", ".join(f"{edge.name} {edge.describe()}" for edge in edges[:20])
            raise NpuvetError(f"--scores {wanted} names no output with rows. There are {names}.")
        return max(found, key=lambda x: (bool(_SCORES.search(x.name)), x.is_one_row), default=None)

    def rows(self, outputs: Sequence[Array]) -> Array:
        values = np.atleast_1d(np.squeeze(outputs[self.place]))
        return values.reshape(-1, values.shape[-1] or 1)


def real_places(edges: Sequence[Edge], outputs: Sequence[Array]) -> list[int]:
    """Of the outputs that are not indices or labels, in which a difference has no size."""
    pairs = enumerate(zip(edges, outputs, strict=True))
    return [place for place, (edge, x) in pairs if edge.is_scaled or is_float(x.dtype)]


class Scorer:
    """Takes one input at a time, in memory that does not grow."""

    def __init__(self, scores: Scores | None, places: Sequence[int] = ()) -> None:
        """The SNR is of the outputs in these places, or with none of all."""
        self._scores, self._places, self._counts = scores, places, Counter[str]()
        self._sums: dict[int, Closeness] = defaultdict(Closeness)
        self._flips: list[Flip] = []

    def add(
        self, name: str, actual: Sequence[Array], wanted: Sequence[Array], truth: int | None
    ) -> None:
        """Real values. An output of another shape than the reference's counts as all wrong."""
        pairs = zip(actual, wanted, strict=True)
        actual = [x if x.shape == y.shape else np.full(y.shape, np.nan) for x, y in pairs]
        self._counts["inputs"] += 1
        for place, pair in enumerate(zip(actual, wanted, strict=True)):
            if place in self._places or not self._places:
                self._sums[place].add(*pair)
        if self._scores and wanted[self._scores.place].size:
            self._add_rows(name, self._scores.rows(actual), self._scores.rows(wanted), truth)

    def _add_rows(self, name: str, actual: Array, wanted: Array, truth: int | None) -> None:
        is_defined = np.asarray(~np.isnan(wanted).any(-1))
        if not is_defined.any():
            return
        actual, wanted = actual[is_defined], wanted[is_defined]
        counts, is_number = self._counts, np.asarray(~np.isnan(actual).any(-1))
        agrees, top = same_top(actual, wanted) & is_number, wanted.argmax(-1)[:, None]
        own = np.take_along_axis(actual, top, -1)
        is_ahead = (actual > own) | ((actual == own) & (np.arange(actual.shape[1]) < top))
        is_near = agrees | ((is_ahead.sum(-1) < _TOP) & is_number)
        counts.update(rows=len(agrees), top1=int(agrees.sum()), top5=int(is_near.sum()))
        if truth is not None:
            counts["labelled"] += 1
            counts["right"] += bool(actual[0].argmax() == truth and is_number[0])
            counts["right in the reference"] += bool(top[0, 0] == truth)
        if not agrees.all():
            counts["flipped"] += 1
            row = int(agrees.argmin())
            was, now = int(top[row, 0]), int(actual[row].argmax())
            if len(self._flips) < _MOST_FLIPS:
                self._flips.append(Flip(input=name, wanted=was, actual=now, truth=truth))

    def likeness(self) -> Likeness | None:
        counts, sums = self._counts, self._sums.values()
        if not sums:
            return None

        def share(part: str, whole: str) -> float | None:
            return counts[part] / counts[whole] if counts[whole] else None

        cosines = (x.cosine if math.isfinite(x.cosine) else float(not x.noise) for x in sums)
        return Likeness(
            inputs=counts["inputs"],
            snr_db=min(each.snr_db for each in sums),
            snr_by_output=[each.snr_db for each in sums],
            scores=self._scores.name if self._scores else "",
            cosine=min(1, *cosines),
            top1=share("top1", "rows"),
            top5=share("top5", "rows"),
            accuracy=share("right", "labelled"),
            reference_accuracy=share("right in the reference", "labelled"),
            flipped=counts["flipped"],
            flips=self._flips,
        )


@arguments.options
@dataclass(frozen=True, kw_only=True)
class Gates:
    """What a device's outputs must reach. Shares are from 0 to 1."""

    min_snr: float | None = None
    """In dB."""
    min_cosine: float | None = None
    min_top1: float | None = None
    min_top5: float | None = None
    min_accuracy: float | None = None
    max_flipped: int | None = None

    def __post_init__(self) -> None:
        shares = self.min_cosine, self.min_top1, self.min_top5, self.min_accuracy
        if not all(share is None or 0 <= share <= 1 for share in shares):
            raise NpuvetError("a least cosine is from 0 to 1, and a least share from 0 to 100%.")
        if not math.isfinite(self.min_snr or 0) or (self.max_flipped or 0) < 0:
            raise NpuvetError("--min-snr takes a finite number, and --max-flipped one from 0 up.")

    def __bool__(self) -> bool:
        return any(value is not None for value in vars(self).values())

    def require_figures(self, scores: Scores | None, *, has_truth: bool) -> None:
        """A gate on a figure that cannot be had would always pass."""
        on_classes = self.min_top1, self.min_top5, self.min_accuracy, self.max_flipped
        if not scores and any(value is not None for value in on_classes):
            raise NpuvetError("no output holds scores for classes. Gate on --min-snr instead.")
        if self.min_accuracy is not None and not has_truth:
            raise NpuvetError(
                "--min-accuracy needs the right classes: give --truth FILE, or inputs that lie in "
                "a folder for each class."
            )

    def ruling(self, found: Likeness) -> Ruling:
        if said := "\n".join(self._shortfalls(found)):
            return Ruling(Verdict.FAIL, Reason.BELOW_GATE, said)
        return Ruling(Verdict.PASS)

    def _shortfalls(self, found: Likeness) -> Iterator[str]:
        for what, value, least, form in (
            ("the SNR", found.snr_db, self.min_snr, "{:.4g} dB"),
            ("the cosine", found.cosine, self.min_cosine, "{:.7g}"),
            ("top-1 agreement", found.top1, self.min_top1, "{:.2%}"),
            ("top-5 agreement", found.top5, self.min_top5, "{:.2%}"),
            ("accuracy", found.accuracy, self.min_accuracy, "{:.2%}"),
        ):
            if least is not None and (value is None or value < least):
                figure = "unknown" if value is None else form.format(value)
                yield f"{what} is {figure}, and must be at least {form.format(least)}"
        if self.max_flipped is not None and found.flipped > self.max_flipped:
            yield f"{found.flipped:,} inputs changed their top class, and {self.max_flipped:,} may"
