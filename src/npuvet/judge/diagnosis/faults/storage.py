"""Faults in how wide integers and narrow weights are held."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from npuvet.judge.diagnosis.evidence import Replay
from npuvet.judge.diagnosis.faults.catalog import Forms, fault
from npuvet.tensor import INTEGERS, Array, Quantization

_NARROWER = {
    "pass through float32": np.float32,
    "pass through float64": np.float64,
    "lose all but their low 32 bits": np.int32,
}


@fault(quantized=False)
def integers_are_narrowed(replay: Replay) -> Forms:
    for words, held in _NARROWER.items():

        def through(values: Array, held: type = held) -> Array:
            return values.astype(held).astype(values.dtype)

        operands = [
            x.holding(through(x.values)) if x.dtype in INTEGERS else x for x in replay.operands
        ]
        if any(x.dtype in INTEGERS for x in (*operands, replay.output)):
            bounds = replay.redo(operands=operands)
            is_whole = replay.output.dtype in INTEGERS
            yield f"integers {words}", replay.moved(through, bounds) if is_whole else bounds


@fault()
def narrow_weights_are_misread(replay: Replay) -> Forms:
    for place, x in enumerate(replay.operands):
        own, forms = x.quantization, {}
        if x.dtype.bits == 4 and x.shape and not x.shape[-1] % 2:
            swapped = x.values.reshape(-1, 2)[:, ::-1].reshape(x.shape)
            forms["the two halves of each byte of weights are swapped"] = x.holding(swapped)
        if own.block or own.zero_points:
            scales, zeros = own.tables(x.shape)
            others = {"every zero point is taken as the first": (scales, np.array(zeros.flat[0]))}
            if own.block:
                first = np.broadcast_to(scales.take([0], own.axis), scales.shape)
                others["every block gets the first one's scale"] = (first, zeros)
            for words, tables in others.items():
                taken = Quantization.of(*tables, own.axis, own.block)
                forms[words] = replace(x, quantization=taken)
        for words, operand in forms.items():
            yield words, replay.redo(operands=replay.replaced(place, operand))
