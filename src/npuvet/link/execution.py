"""Runs a real model, or a part of one, on any number of inputs."""

from __future__ import annotations

from collections.abc import Sequence

from npuvet.formats.content import Content
from npuvet.link.device import Device
from npuvet.outcome import Ending, Outcome
from npuvet.tensor import Array

_BYTES_AT_A_TIME = 1 << 28


def execute(
    device: Device,
    content: Content,
    runs: Sequence[Sequence[Array]],
    *,
    stateful: bool,
    output_bytes: int = 0,
    regardless: bool = False,
) -> Outcome:
    """A `stateful` model is loaded anew for each input, so that each starts from the same state."""
    each = max(output_bytes, *(sum(x.nbytes for x in inputs) for inputs in runs), 1)
    count = 1 if stateful else max(_BYTES_AT_A_TIME // each, 1)
    done: list[Sequence[Array]] = []
    for start in range(0, len(runs), count):
        device.submit(content, runs[start : start + count], regardless=regardless)
        outcome = device.collect()
        if outcome.ending is not Ending.DONE or not outcome.runs:
            return outcome
        done += outcome.runs
    outcome.runs = done
    return outcome
