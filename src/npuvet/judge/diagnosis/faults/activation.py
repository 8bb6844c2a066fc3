"""Faults in activations, and in the limits that they put on results."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from npuvet.judge.diagnosis.evidence import Replay
from npuvet.judge.diagnosis.faults.catalog import Forms, fault
from npuvet.ops.activation import Activation, FusedOp


@fault(FusedOp)
def activation_is_wrong(replay: Replay) -> Forms:
    op = replay.op
    assert isinstance(op, FusedOp)
    own = op.activation
    for other in (each for each in Activation if each is not own):
        words = f"{own.value} is computed as {other.value}"
        words = f"the activation {own.value} is dropped" if other is Activation.NONE else words
        words = f"the result goes through {other.value}" if own is Activation.NONE else words
        yield words, replay.redo(replace(op, activation=other))
    if own is Activation.RELU1:
        zero = replay.output.quantization.zero_point
        yield "relu1 clamps negative results to 0", replay.moved(partial(np.maximum, zero))


@fault(FusedOp, quantized=True)
def limit_is_wrong(replay: Replay) -> Forms:
    output, (least, most) = replay.output, replay.output.dtype.limits
    if least < 0:
        narrow = replay.moved(lambda x: np.maximum(x, least + 1))
        yield f"results stop at {least + 1}, and not at {least}", narrow
    if replay.activation is Activation.NONE:
        return
    free, zero = replay.redo(replay.plain_op), output.quantization.zero_point
    limits = np.array(replay.activation.limits) / output.quantization.scale
    for words, ends in (
        ("the activation's limits ignore the zero point", np.rint(limits)),
        ("the activation's limits are truncated, and not rounded", np.trunc(limits) + zero),
        ("the activation's limits are truncated, and not rounded", np.trunc(limits + zero)),
    ):
        low, high = np.clip(ends, least, most)
        if (low, high) != (least, most):  # or it is the activation that is dropped
            yield words, replay.moved(partial(np.clip, a_min=low, a_max=high), free)
