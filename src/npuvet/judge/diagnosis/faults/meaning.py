"""Faults that compute something else than the model asks for, and compute that rightly."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import MISSING, fields, replace
from typing import Any

import numpy as np

from npuvet.bounds import Bounds
from npuvet.graph import Op
from npuvet.judge.diagnosis.evidence import Replay
from npuvet.judge.diagnosis.faults.catalog import Forms, fault
from npuvet.ops import SPECS
from npuvet.ops.curves import Gelu
from npuvet.ops.ordering import ArgMax
from npuvet.ops.pooling import AveragePool
from npuvet.ops.resize import Resize
from npuvet.ops.spec import SingleOpSpec
from npuvet.ops.unary import LeakyRelu, Round

_ALIKE = """floor ceil round, less less_equal, greater greater_equal, equal not_equal,
    div floor_div, maximum minimum, maximum_n minimum_n, add_n mean_n, mean sum,
    reduce_max reduce_min, reduce_any reduce_all, reduce_l1 reduce_l2 reduce_sum_square,
    arg_max arg_min, logical_and logical_or logical_xor, bitwise_and bitwise_or bitwise_xor,
    softmax log_softmax, layer_norm rms_norm, skip_layer_norm skip_rms_norm, exp expm1, log log1p,
    elu selu celu, silu mish hard_swish gelu, logistic hard_sigmoid, swiglu geglu, sin cos,
    sqrt rsqrt"""
_USUAL: dict[str, tuple[float, ...]] = {"axis": (-1, 0), "epsilon": (0.0, 1e-5)}
# Other faults speak of these, or they say how a model is written and change no value.
_NO_OPTIONS = {"activation", "keep_dims", "hybrid", "asymmetric", "accuracy_level", "lists_axes"}


@fault()
def option_is_ignored(replay: Replay) -> Forms:
    op = replay.op
    if isinstance(op, LeakyRelu):
        for slope in (0, 1, -op.alpha):
            yield f"negative inputs get a slope of {slope:g}", replay.redo(replace(op, alpha=slope))
    elif isinstance(op, Gelu):
        words = "the exact form" if op.approximate else "the tanh approximation"
        yield f"it computes {words}", replay.redo(replace(op, approximate=not op.approximate))
    elif not isinstance(op, AveragePool | Resize | ArgMax):
        yield from replay.attempted(_other_options(op))


def _other_options(op: Op) -> Iterator[tuple[str, Op]]:
    for field in fields(op):
        name, own = field.name, getattr(op, field.name)
        if name in _NO_OPTIONS or not isinstance(own, bool | int | float | enum.Enum):
            continue
        others: list[Any] = [] if field.default is MISSING else [field.default]
        others += [not own] if isinstance(own, bool) else []
        others += type(own) if isinstance(own, enum.Enum) and name != "to" else ()
        others += _USUAL.get(name, ())
        for other in (each for each in dict.fromkeys(others) if each != own):
            is_default = other == field.default and name not in _USUAL
            words = "is ignored" if is_default else f"is taken as {getattr(other, 'value', other)}"
            yield f"{name} {words}", replace(op, **{name: other})


@fault()
def another_op_is_computed(replay: Replay) -> Forms:
    op = replay.op
    for names in map(str.split, _ALIKE.split(",")):
        specs = {name: spec for name in names if issubclass(spec := SPECS[name], SingleOpSpec)}
        if any(spec.kind is type(op) for spec in specs.values()):
            yield from replay.attempted(
                (f"it computes {name}", spec.kind.taking(op, **_fixed(spec)))
                for name, spec in specs.items()
                if spec.kind is not type(op)
            )


def _fixed(spec: type[SingleOpSpec]) -> dict[str, Any]:
    return {"p": spec.fixed["p"]} if "p" in spec.fixed else {}


@fault(Round)
def ties_go_the_wrong_way(replay: Replay) -> Forms:
    x = replay.operands[0].real()
    away = np.copysign(np.floor(np.abs(x) + 0.5), x)
    for words, values in (("away from zero", away), ("up", np.floor(x + 0.5))):
        yield f"a half is rounded {words}", Bounds(replay.output, values, values)


@fault()
def negative_indices_do_not_wrap(replay: Replay) -> Forms:
    for place in (each for each in replay.op.index_operands if each < len(replay.operands)):
        if (indices := replay.operands[place].values).min(initial=0) < 0:
            yield "a negative index is taken as 0", replay.given(place, np.maximum(indices, 0))
