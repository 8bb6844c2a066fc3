"""How a model was fed its own state, and what came of it, in a few lines for any report."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from npuvet.judge.steps import Stepping

_LISTED = 6


def feeding_facts(stepping: Stepping) -> Iterator[tuple[str, str]]:
    """Each with its heading. Names that differ only in a number are listed once."""
    pairs = [f"{output} → {name}" for output, name in stepping.pairs.items()]
    carried = _listed(pairs) + ["the runtime's variables"] * stepping.has_variables
    size = f", in {stepping.context:,} fixed positions" if stepping.context else ""
    yield "carried", ", ".join(carried) + size
    if stepping.fed:
        yield "fed", ", ".join(_listed([f"{name} ({role})" for name, role in stepping.fed.items()]))


def extent(stepping: Stepping) -> str:
    first = f"a prefill of {stepping.prompt:,} token{'s' * (stepping.prompt > 1)}"
    steps = f"{stepping.steps:,} step{'s' * (stepping.steps > 1)}"
    return f"{first if stepping.prompt else 'a first frame'} and {steps}"


def error_facts(stepping: Stepping) -> Iterator[tuple[str, str]]:
    """The greatest of each figure over the steps."""

    def most(name: str) -> float | None:
        values = (getattr(each, name) for each in stepping.errors)
        return max((x for x in values if x is not None), default=None)

    sides = {"error": "its own state", "drift": "the reference's state"}
    if said := [
        f"{x:.2g} from {side}" for name, side in sides.items() if (x := most(name)) is not None
    ]:
        limit = "" if (x := most("limit")) is None else f"; {x:.2g} would fail at any step"
        yield "error", f"as a share of the signal, at most {' and '.join(said)}{limit}"
    if tops := [each.top1 for each in stepping.errors if each.top1 is not None]:
        kl = "" if (x := most("kl")) is None else f", KL divergence at most {x:.2g}"
        yield "tokens", f"top-1 agreement in {sum(tops):,} of {len(tops):,}{kl}"


def _listed(lines: list[str]) -> list[str]:
    patterns = [re.sub("[0-9]+", "*", line) for line in lines]
    counts, firsts = Counter(patterns), dict(zip(reversed(patterns), reversed(lines), strict=True))
    every = [f"{x} ×{count:,}" if count > 1 else firsts[x] for x, count in counts.items()]
    more = len(every) - _LISTED
    return every[:_LISTED] + [f"and {more:,} more"] * (more > 0)
