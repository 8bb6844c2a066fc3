"""LSTM, GRU and plain recurrent layers, as ONNX defines them."""

from __future__ import annotations

import abc
import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from npuvet.ops import curves, gates, unary
from npuvet.ops.activation import Activation
from npuvet.ops.estimate import Estimate, joined
from npuvet.ops.fields import Signal
from npuvet.ops.formula import Formula
from npuvet.ops.space import BOTH, Choices, Forms, Random, grid
from npuvet.ops.spec import Builder, OpSpec, SingleOpSpec, require, vagueness
from npuvet.ops.staged import Staged
from npuvet.tensor import FLOATS, Array, DType, Shape, Tensor

State = tuple[Estimate, ...]  # the hidden values, and an LSTM's cells


class Direction(enum.Enum):
    FORWARD = "forward"
    REVERSE = "reverse"
    BIDIRECTIONAL = "bidirectional"


class Function(enum.Enum):
    """The activations that ONNX lets a layer have."""

    SIGMOID = "sigmoid"
    TANH = "tanh"
    RELU = "relu"
    AFFINE = "affine"
    LEAKY_RELU = "leakyrelu"
    THRESHOLDED_RELU = "thresholdedrelu"
    SCALED_TANH = "scaledtanh"
    HARD_SIGMOID = "hardsigmoid"
    ELU = "elu"
    SOFTSIGN = "softsign"
    SOFTPLUS = "softplus"

    @property
    def arguments(self) -> int:
        """How many of alpha and beta it takes."""
        two = (Function.AFFINE, Function.SCALED_TANH, Function.HARD_SIGMOID)
        return (
            2
            if self in two
            else self in (Function.LEAKY_RELU, Function.THRESHOLDED_RELU, Function.ELU)
        )


@dataclass(frozen=True)
class Gate:
    function: Function
    alpha: float = 0.25
    beta: float = 0.5

    def __call__(self, x: Estimate) -> Estimate:
        alpha, beta = unary.single(self.alpha), unary.single(self.beta)
        if self.function is Function.AFFINE:
            return x * alpha + beta
        if self.function is Function.SCALED_TANH:
            return (x * beta).through(curves.Tanh()) * alpha
        return x.through(self._op)

    @cached_property
    def _op(self) -> Formula:
        return {
            Function.SIGMOID: curves.Logistic(),
            Function.TANH: curves.Tanh(),
            Function.RELU: unary.Clamp(activation=Activation.RELU),
            Function.LEAKY_RELU: unary.LeakyRelu(alpha=self.alpha),
            Function.THRESHOLDED_RELU: unary.ThresholdedRelu(alpha=self.alpha),
            Function.HARD_SIGMOID: unary.HardSigmoid(alpha=self.alpha, beta=self.beta),
            Function.ELU: gates.Elu(alpha=self.alpha),
            Function.SOFTSIGN: gates.Softsign(),
            Function.SOFTPLUS: gates.Softplus(),
        }[self.function]


class Recurrent(Staged):
    """Its input is [step, batch, value], and its weights [direction, gate × unit, value]. Its
    results are the hidden values of each step and direction, and each part of the last state.

    The errors of earlier steps pass through many weights of either sign. At their worst they would
    grow without end, so they are added in squares. Each step's own are taken at their worst.
    """

    functions: tuple[Gate, ...]  # of one direction
    direction: Direction = Direction.FORWARD
    batch_first: bool = False
    clip: float = 0  # of what goes into a function
    squeezed: bool = False  # whether its first result lacks the axis of the directions

    carries_in_squares = True
    gates: ClassVar[int]
    parts: ClassVar[int] = 1  # of its state

    @abc.abstractmethod
    def advanced(
        self, given: Estimate, recurrent: Estimate, state: State, **own: Estimate
    ) -> State:
        """From the input's part of each gate, the recurrent weights and the last state."""

    def steps(
        self,
        x: Estimate,
        weights: Estimate,
        recurrent: Estimate,
        lengths: Array | None = None,
        **optional: Estimate,
    ) -> Sequence[Estimate]:
        """Each optional operand has a part for each direction. A state has one for each item."""
        if self.batch_first:
            x = x.transposed(1, 0, 2)
            optional = {
                k: v.transposed(1, 0, 2) if len(v.shape) == 3 else v for k, v in optional.items()
            }
        (count, batch, _), units, sequences, lasts = x.shape, recurrent.shape[2], [], []
        zeros = Estimate.of(np.zeros((batch, units)), x.manner)
        for side in range(weights.shape[0]):
            own = {name: each[side] for name, each in optional.items()}
            state = tuple(own.pop(name, zeros) for name in ("hidden", "cells")[: self.parts])
            given, turned = x @ weights[side].transposed(1, 0), recurrent[side].transposed(1, 0)
            if "bias" in own:
                first, second = own["bias"][: self.gates * units], own["bias"][self.gates * units :]
                start = first.in_a_sum(x.shape[2] + units) + second.in_a_sum(x.shape[2] + units)
                given, own["bias"] = (given + first).widened(lambda _, start=start: start), second  # type: ignore[misc]
            # One sum may take in both products.
            given = given.widened(lambda _, given=given: given.in_a_sum(units))  # type: ignore[misc]
            outputs = [zeros] * count
            for step in range(count)[:: -1 if side or self.direction is Direction.REVERSE else 1]:
                after = self.advanced(given[step], turned, state, **own)
                if lengths is None:
                    state, outputs[step] = after, after[0]
                else:
                    is_live = (step < lengths)[:, None]
                    state = tuple(
                        new.where(is_live, old) for new, old in zip(after, state, strict=True)
                    )
                    outputs[step] = after[0].where(is_live, 0)
            sequences.append(joined(outputs, np.stack))
            lasts.append(state)
        sequence = joined(sequences, np.stack).transposed(
            *((2, 1, 0, 3) if self.batch_first else (1, 0, 2, 3))
        )
        states = [joined(part, np.stack) for part in zip(*lasts, strict=True)]
        if self.squeezed:
            sequence = sequence.reshaped(
                *(x.shape[1::-1] if self.batch_first else x.shape[:2]), units
            )
        return sequence, *(
            each.transposed(1, 0, 2) if self.batch_first else each for each in states
        )

    def gated(self, number: int, x: Estimate) -> Estimate:
        return self.functions[number](
            x.through(unary.Clip(low=-self.clip, high=self.clip)) if self.clip else x
        )

    def result_shapes(self, *operands: Shape, **optional: Shape) -> Sequence[Shape]:
        (first, second, _), (sides, _, units) = operands[0], operands[2]
        sequence = (
            (first, second, sides, units) if self.batch_first else (first, sides, second, units)
        )
        state = (first, sides, units) if self.batch_first else (sides, second, units)
        return (first, second, units) if self.squeezed else sequence, state, state


def _split(x: Estimate, count: int) -> list[Estimate]:
    units = x.shape[-1] // count
    return [x[..., number * units : (number + 1) * units] for number in range(count)]


def _summed(x: Estimate, weights: Estimate, bias: Estimate | None) -> Estimate:
    return x @ weights if bias is None else x @ weights + bias


class Rnn(Recurrent):
    gates = 1

    def advanced(
        self, given: Estimate, recurrent: Estimate, state: State, **own: Estimate
    ) -> State:
        return (self.gated(0, given + _summed(state[0], recurrent, own.get("bias"))),)


class Gru(Recurrent):
    """Its gates are update, reset and hidden."""

    linear_before_reset: bool = False

    gates = 3

    def advanced(
        self, given: Estimate, recurrent: Estimate, state: State, **own: Estimate
    ) -> State:
        (hidden,), parts = state, _split(given, 3)
        carried = _split(_summed(hidden, recurrent, own.get("bias")), 3)
        update, reset = (self.gated(0, parts[n] + carried[n]) for n in (0, 1))
        if self.linear_before_reset:
            kept = reset * carried[2]
        else:
            bias = _split(own["bias"], 3)[2] if "bias" in own else None
            kept = _summed(reset * hidden, _split(recurrent, 3)[2], bias)
        new = self.gated(1, parts[2] + kept)
        # The same as (1 - update) × new + update × hidden, with each one's error counted once.
        exact = [Estimate.of(x.value, x.manner) for x in (update, new, hidden)]
        mixed = ((1 - exact[0]) * exact[1] + exact[0] * exact[2]).or_as(
            lambda: exact[1] + exact[0] * (exact[2] - exact[1])
        )
        shares = np.abs(update.value) + update.error, np.abs(1 - update.value) + update.error
        carried_error = (
            update.error * np.abs(hidden.value - new.value)
            + shares[0] * hidden.error
            + shares[1] * new.error
        )
        return (mixed.widened(lambda _: carried_error),)


class Lstm(Recurrent):
    """Its gates are input, output, forget and cell."""

    input_forget: bool = False
    cell_clip: float = 0

    gates = 4
    parts = 2

    def advanced(
        self, given: Estimate, recurrent: Estimate, state: State, **own: Estimate
    ) -> State:
        (hidden, cells), peepholes = state, own.get("peepholes")
        sums = _split(given + _summed(hidden, recurrent, own.get("bias")), 4)

        def gate(number: int, seen: Estimate) -> Estimate:
            return self.gated(
                0,
                sums[number]
                if peepholes is None
                else sums[number] + _split(peepholes, 3)[number] * seen,
            )

        taken = gate(0, cells)
        cells = (1 - taken if self.input_forget else gate(2, cells)) * cells + taken * self.gated(
            1, sums[3]
        )
        if self.cell_clip:
            cells = cells.through(unary.Clip(low=-self.cell_clip, high=self.cell_clip))
        shown = self.functions[2](cells)
        if self.clip:
            # ONNX's text clips what goes into every function, and ONNX Runtime not the cells.
            gap = np.abs(self.gated(2, cells).value - shown.value)
            shown = shown.widened(lambda _: gap)
        return gate(1, cells) * shown, cells


class Outputs(enum.Enum):
    ALL = "all"
    SEQUENCE = "sequence"
    LAST = "last"


class RnnSpec(SingleOpSpec):
    """Words: `input` is [step, batch, value], or with `batch_first` [batch, step, value]. With
    `state` it starts from given values, and with `lengths` each item has steps of its own.
    """

    input: Signal
    units: int
    direction: Direction = Direction.FORWARD
    batch_first: bool = False
    bias: bool = True
    state: bool = False
    lengths: bool = False
    clip: float = 0.0
    function: Function = Function.TANH
    outputs: Outputs = Outputs.SEQUENCE

    name = "rnn"
    kind: ClassVar[type[Recurrent]] = Rnn
    types = FLOATS[:2]
    tried: ClassVar[Choices] = {}

    def __post_init__(self) -> None:
        require(
            self.clip >= 0 and self.steps <= 4096,
            "clip cannot be negative, and it has at most 4,096 steps",
        )
        self.require_limits((self.kind.gates * self.units, self.terms))

    @property
    def steps(self) -> int:
        return self.input[self.batch_first]

    @property
    def sides(self) -> int:
        return 1 + (self.direction is Direction.BIDIRECTIONAL)

    def can_fail(self, dtype: DType) -> bool:
        return vagueness(self.terms, dtype) < 0.05

    @property
    def terms(self) -> int:
        return self.input[2] + self.units

    @cached_property
    def output(self) -> Shape:
        weights = (self.sides, self.kind.gates * self.units, self.units)
        return tuple(self.op.result_shapes(self.input, weights, weights)[self.op.gives[0]])

    def functions(self) -> Sequence[Function]:
        return [self.function]

    @cached_property
    def op(self) -> Recurrent:
        flags = {"bias": self.bias, "lengths": self.lengths, "hidden": self.state}
        flags |= {
            "cells": self.state and self.kind is Lstm,
            "peepholes": getattr(self, "peepholes", False),
        }
        every = tuple(range(1 + self.kind.parts))
        return self.kind.taking(
            self,
            functions=tuple(map(Gate, self.functions())),
            squeezed=self.outputs is Outputs.SEQUENCE and self.sides == 1,
            optional=tuple(name for name, is_given in flags.items() if is_given),
            gives={Outputs.SEQUENCE: every[:1], Outputs.LAST: every[1:]}.get(self.outputs, every),
        )

    def build(self, builder: Builder) -> Sequence[Tensor]:
        rows, batch = self.kind.gates * self.units, self.input[not self.batch_first]
        state = (
            (batch, self.sides, self.units) if self.batch_first else (self.sides, batch, self.units)
        )

        def weights(*shape: int, reach: float = 0) -> Tensor:
            return builder.operand(
                (self.sides, *shape), reach=reach or 1.5 / math.sqrt(shape[-1]), constant=True
            )

        makers = {
            "bias": lambda: weights(2 * rows, reach=0.5),
            "lengths": lambda: builder.drawn(
                lambda _: builder.random.integers(1, self.steps, (batch,)), DType.INT32
            ),
            "hidden": lambda: builder.operand(state, reach=1),
            "cells": lambda: builder.operand(state, reach=2),
            "peepholes": lambda: weights(3 * self.units, reach=0.5),
        }
        operands = (
            builder.operand(self.input, reach=2),
            weights(rows, self.input[2]),
            weights(rows, self.units),
        )
        return builder.apply(self.op, *operands, *(makers[name]() for name in self.op.optional))

    @classmethod
    def forms(cls) -> Forms:
        """Half of the cases have only what TFLite has too."""
        return Forms(
            attributes={
                "direction": list(Direction),
                "state": BOTH,
                "lengths": BOTH,
                "outputs": list(Outputs),
                **cls.tried,
            },
            varied={
                "is_plain": BOTH,
                "batch_first": (False, False, True),
                "bias": (True, True, False),
                "clip": (0.0, 0.0, 0.0, 0.75),
                "function": (*[Function.TANH] * 10, Function.RELU, *Function),
            },
            depth={"units": 129, "width": 129, "batch": 17, "steps": 17},
            pinned=grid(is_plain=[True], units=[9], function=[Function.RELU, Function.TANH]),
            has_constants=True,
        )

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        steps, batch, width = map(choices.pop, ("steps", "batch", "width"))
        if choices.pop("is_plain") and max(steps, batch, width, choices["units"]) > 6:
            kept = {"units", "batch_first", "peepholes", "cell_clip"}
            kept |= {"function"} if choices["function"] is Function.RELU else set()
            choices = {name: choices[name] for name in kept & choices.keys()}
        sizes = (batch, steps) if choices["batch_first"] else (steps, batch)
        return cls(input=(*sizes, width), **choices)


_GATES = (Function.SIGMOID, Function.SIGMOID, Function.HARD_SIGMOID)


class GruSpec(RnnSpec):
    gate: Function = Function.SIGMOID
    linear_before_reset: bool = False

    name = "gru"
    kind = Gru
    tried: ClassVar[Choices] = {"linear_before_reset": BOTH, "gate": _GATES}

    def functions(self) -> Sequence[Function]:
        return [self.gate, self.function]


class LstmSpec(RnnSpec):
    """Words: only TFLite has `cell_clip`."""

    gate: Function = Function.SIGMOID
    input_forget: bool = False
    peepholes: bool = False
    cell_clip: float = 0.0

    name = "lstm"
    kind = Lstm
    tried: ClassVar[Choices] = {"input_forget": (False, *BOTH), "peepholes": BOTH, "gate": _GATES}

    def __post_init__(self) -> None:
        require(self.cell_clip >= 0, "cell_clip cannot be negative")
        super().__post_init__()

    def functions(self) -> Sequence[Function]:
        return [self.gate, self.function, self.function]

    @classmethod
    def drawn(cls, random: Random, **choices: Any) -> OpSpec:
        if choices["is_plain"] and choices["steps"] + choices["units"] > 20:
            choices["cell_clip"] = random.choice((0.0, 0.5))
        return super().drawn(random, **choices)
