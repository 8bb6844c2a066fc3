"""Fills a hardware's batch with a model's inputs, and takes its outputs apart again."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np


def joined(samples: Sequence[Sequence[Any]], batch: int) -> list[Sequence[Any]]:
    """The inputs of each run. Slots that are left over in the last get the first samples again."""
    if batch == 1:
        return list(samples)
    runs = (
        [samples[(start + slot) % len(samples)] for slot in range(batch)]
        for start in range(0, len(samples), batch)
    )
    return [[np.concatenate(arrays) for arrays in zip(*slots)] for slots in runs]


def parted(runs: Sequence[Sequence[Any]], batch: int) -> list[Sequence[Any]]:
    """The outputs of each slot of each run."""
    if batch == 1:
        return list(runs)
    return [slot for run in runs for slot in zip(*(np.array_split(x, batch) for x in run))]
