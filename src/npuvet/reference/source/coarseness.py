"""A spread that may be wide, and knows how much it lets through."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from npuvet.judge.spread import Spread
from npuvet.judge.verdict import Agreement
from npuvet.tensor import Array


class CoarseSpread(Spread):
    """A stuck output passes long before zeros do. So it is blind as soon as one would."""

    by_value = False  # a tool's own ranges may clip a few values that no run of the reference does

    def agreement(self, actual: Sequence[Array], saved: Sequence[Array] = ()) -> Agreement:
        found = super().agreement(actual, saved)
        return replace(found, blind=found.blind or self._variation() <= found.limit)

    def coarseness(self) -> float:
        """The greatest error that passes, as a share of how much the output varies."""
        variation = self._variation()
        return super().agreement(self.plain).limit / variation if variation else math.inf

    def _variation(self) -> float:
        """The error of the best constant answer."""
        values = np.nan_to_num(np.array(self.plain, np.float64), posinf=0, neginf=0)
        if self.is_index:
            return math.sqrt(min((values != each).mean() for each in values[:16]))
        return math.sqrt(values.var(axis=0 if len(values) > 1 else None).mean())
