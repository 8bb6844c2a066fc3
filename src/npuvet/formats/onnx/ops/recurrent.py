"""LSTM, GRU and RNN in ONNX."""

from collections.abc import Sequence

from npuvet.formats.importing import Call, FileOp, require
from npuvet.formats.onnx.ops.row import Draft, Row, named, require_expressible
from npuvet.graph import Node
from npuvet.ops.recurrent import Direction, Function, Gate, Gru, Lstm, Recurrent, Rnn

_NAMES = {each: each.name.title().replace("_", "") for each in Function}
_USUAL = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}
# Those of the operators of the same names.
_DEFAULTS = {
    Function.LEAKY_RELU: (0.01,),
    Function.THRESHOLDED_RELU: (1.0,),
    Function.ELU: (1.0,),
    Function.HARD_SIGMOID: (0.2, 0.5),
}


class _Recurrent(Row):
    def exported(self, draft: Draft, op: Recurrent, node: Node) -> str | Sequence[str]:
        require_expressible(not getattr(op, "cell_clip", 0), "cell_clip")
        every = op.functions * (1 + (op.direction is Direction.BIDIRECTIONAL))
        names = [_NAMES[gate.function] for gate in every]
        results = self.written(
            draft,
            op,
            node,
            self.inputs(draft, op, node),
            hidden_size=node.inputs[2].shape[2],
            layout=op.batch_first or None,
            clip=op.clip or None,
            activations=None
            if set(zip(names, _USUAL[self.name] * 2, strict=False)) <= {(x, x) for x in names}
            else names,
            activation_alpha=[gate.alpha for gate in every if gate.function.arguments] or None,
            activation_beta=[gate.beta for gate in every if gate.function.arguments > 1] or None,
        )
        if op.squeezed and isinstance(results, str):
            return draft.with_axes("Squeeze", results, [1 + op.batch_first], 13)
        return results

    def imported(self, source: FileOp) -> Call:
        given, count = source.options, len(_USUAL[self.name])
        words = [
            each.decode()
            for x in given["native"].attribute
            if x.name == "activations"
            for each in x.strings
        ]
        arguments, gates = (
            [list(given.get(f"activation_{name}", ())) for name in ("alpha", "beta")],
            [],
        )
        for function in (Function(word.lower()) for word in words or _USUAL[self.name]):
            lists = enumerate(arguments[: function.arguments])
            gates.append(
                Gate(function, *(own.pop(0) if own else _DEFAULTS[function][n] for n, own in lists))
            )
        require(gates[count:] in ([], gates[:count]))
        return Call(self.op(source, functions=tuple(gates[:count])), source.tensors())


_SHARED = {"layout": "batch_first", **named("direction", "clip")}
_STARTS = ("bias", "lengths", "hidden")

ROWS = [
    _Recurrent("RNN", Rnn, _SHARED, required=3, optional=_STARTS),
    _Recurrent(
        "GRU", Gru, {**_SHARED, **named("linear_before_reset")}, required=3, optional=_STARTS
    ),
    _Recurrent(
        "LSTM",
        Lstm,
        {**_SHARED, **named("input_forget")},
        required=3,
        optional=(*_STARTS, "cells", "peepholes"),
    ),
]
