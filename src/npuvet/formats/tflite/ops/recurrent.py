"""TFLite's LSTM and RNN over a sequence, in floats. They keep their state from run to run."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npuvet.formats.importing import Call, FileOp, require
from npuvet.formats.tflite.ops.row import Export, Row, Variable, require_expressible
from npuvet.graph import Node
from npuvet.ops.recurrent import Direction, Function, Gate, Lstm, Recurrent, Rnn
from npuvet.tensor import Array, DType, Tensor

_FUNCTIONS = {
    Function.TANH: schema.ActivationFunctionType.TANH,
    Function.RELU: schema.ActivationFunctionType.RELU,
}
# Of an LSTM's input, output, forget and cell gates, the place of each among TFLite's.
_PLACES = (0, 3, 1, 2)
_PEEPHOLES = (9, 11, 10)
_STATE, _INPUTS = 18, 24


class SequenceRow(Row):
    has_own_activation = True

    def exported(self, op: Recurrent, node: Node) -> Export:
        x, weights, recurrent, *others = node.inputs
        given, gates = dict(zip(op.optional, others, strict=True)), op.gates
        is_plain = (
            op.squeezed
            and op.direction is Direction.FORWARD
            and not op.clip
            and not getattr(op, "input_forget", False)
        )
        require_expressible(
            is_plain and given.keys() <= {"bias", "peepholes"},
            "layer but a forward one, which starts from zeros and gives its sequence",
        )
        *first, last = (each.function for each in op.functions)
        require_expressible(
            last in _FUNCTIONS and first in ([], [Function.SIGMOID, last]),
            "functions but a logistic with a tanh or a relu",
        )
        units, prefix = recurrent.shape[2], node.outputs[0].name
        halves = (
            given["bias"].values.reshape(2, -1)
            if "bias" in given
            else np.zeros((2, gates * units), np.float32)
        )

        def parts(name: str, values: Array, count: int = gates) -> list[Tensor]:
            return [
                Tensor(f"{prefix}_{name}{n}", part.shape, x.dtype, data=part)
                for n, part in enumerate(np.split(values, count))
            ]

        groups = (
            parts("weights", weights.values[0]),
            parts("recurrent", recurrent.values[0]),
            parts("bias", halves[0] + halves[1]),
        )
        state = [
            Variable(f"{prefix}_state{n}", (x.shape[not op.batch_first], units), x.dtype)
            for n in range(op.parts)
        ]
        fields = {"timeMajor": not op.batch_first, "fusedActivationFunction": _FUNCTIONS[last]}
        if not isinstance(op, Lstm):
            return Export(fields, [x, *(group[0] for group in groups), *state])
        inputs: dict[int, Tensor] = {0: x, **dict(enumerate(state, _STATE))}
        for start, group in zip((1, 5, 12), groups, strict=True):
            inputs.update((start + place, part) for place, part in zip(_PLACES, group, strict=True))
        if "peepholes" in given:
            inputs.update(
                zip(_PEEPHOLES, parts("peepholes", given["peepholes"].values[0], 3), strict=True)
            )
        return Export({**fields, "cellClip": op.cell_clip}, list(map(inputs.get, range(_INPUTS))))

    def imported(self, source: FileOp) -> Call:
        """A model that keeps state is loaded anew for each input, so the state is zeros, unless it
        has been made an input and an output."""
        options, is_lstm = source.options, self.kind is Lstm
        (function,) = (
            each for each, code in _FUNCTIONS.items() if code == options.fusedActivationFunction
        )
        starts: tuple[int, ...]
        places: tuple[int, ...]
        starts, places = ((1, 5, 12), _PLACES) if is_lstm else ((1, 2, 3), (0,))

        def stacked(numbers: Any) -> Tensor:
            parts = list(map(source.tensor, numbers))
            require(all(part.dtype is DType.FLOAT32 for part in parts))
            return parts[0].holding(np.concatenate([part.values for part in parts])[None])

        weights, recurrent, bias = (
            stacked([start + place for place in places]) for start in starts
        )
        given = {"bias": bias.holding(np.concatenate([bias.values, 0 * bias.values], 1))}
        own: dict[str, Any] = {"functions": (Gate(function),)}
        if is_lstm:
            require(
                not any(map(source.has, (16, 17, *range(_STATE + 2, _INPUTS))))
                and len(recurrent.shape) == 3
            )
            own = {
                "functions": (Gate(Function.SIGMOID), *own["functions"] * 2),
                "cell_clip": options.cellClip,
            }
            given |= {"peepholes": stacked(_PEEPHOLES)} if source.has(_PEEPHOLES[0]) else {}
        if len(source.outputs) > 1:
            places, own["gives"] = (
                (_STATE, _STATE + 1) if is_lstm else (4,),
                (0, 1, 2)[: 2 + is_lstm],
            )
            for name, x in zip(("hidden", "cells"), map(source.tensor, places), strict=False):
                given[name] = x.holding(np.expand_dims(x.values, int(not options.timeMajor)))
        assert self.kind is not None
        op = self.kind(
            **own, batch_first=not options.timeMajor, squeezed=True, optional=tuple(given)
        )  # type: ignore[call-arg]
        return Call(op, [source.tensor(0), weights, recurrent, *given.values()])


ROWS = [
    SequenceRow("UNIDIRECTIONAL_SEQUENCE_LSTM", Lstm, (0, 0, 0, 1), "UnidirectionalSequenceLSTM"),
    SequenceRow("UNIDIRECTIONAL_SEQUENCE_RNN", Rnn, (0, 0, 0, 1), "SequenceRNN"),
]
