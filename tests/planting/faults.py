"""The kinds of fault, each as a change to one op of a model in either format."""

import random
from dataclasses import dataclass

import numpy as np

from tests.planting.sites import MODES, Site, Trigger

_FILL = 1e4  # larger values are a mask's, and say nothing of the size of the others
_CONVOLUTIONS = ("Conv", "CONV_2D", "DEPTHWISE_CONV_2D")
_PRODUCTS = (*_CONVOLUTIONS, "Gemm", "MatMul", "MatMulInteger", "FULLY_CONNECTED")


@dataclass(frozen=True, eq=False)
class Fault:
    site: Site
    kind: str
    trigger: Trigger

    def acts_in(self, outline):
        return self.site.result.name in outline.made and self.trigger.holds(outline)

    def __str__(self):
        operation = self.site.operation
        return f"op {operation.index} ({operation.kind}): {self.kind}, {self.trigger.label}"


def chosen(sites, count, seed=0):
    """Each mode is as likely as another, and so is each kind that the model has a place for."""
    draw, places = random.Random(seed), {}
    for site in sites:
        for kind in (kind for kind, (fits, _) in KINDS.items() if fits(site)):
            for trigger in site.triggers:
                by_kind = places.setdefault(trigger.mode, {})
                by_kind.setdefault(kind, []).append(Fault(site, kind, trigger))
    faults = []
    while places and len(faults) < count:
        mode = draw.choice([mode for mode in MODES if mode in places])
        kind = draw.choice(list(places[mode]))
        left = places[mode][kind]
        faults.append(left.pop(draw.randrange(len(left))))
        if not left:
            del places[mode][kind]
        if not places[mode]:
            del places[mode]
    return faults


# Below, `edit` is a format's editor. Called with an op's name and operands, it adds that float op.


def _sizes(edit, y):
    size = edit("Abs", y)
    return edit("Where", edit("Less", size, _FILL), size, 0)


def _scaled(share):
    # A mask's fill would overflow.
    return lambda edit, y: edit("Add", y, edit("Mul", edit.clamped(y, _FILL), share))


def _offset(share):
    return lambda edit, y: edit("Add", y, edit("Mul", edit("ReduceMean", _sizes(edit, y)), share))


def _last(shape, axis):
    return (np.arange(shape[axis]) == shape[axis] - 1).reshape(-1, *[1] * (-axis - 1))


def _lost(axis):
    return lambda edit, y: edit("Where", _last(edit.site.result.shape, axis), 0, y)


def _lost_value(edit, y):
    result = edit.site.result
    return edit("Where", np.arange(result.size).reshape(result.shape) == result.size // 3, 0, y)


def _is_small(edit, y):
    usual = edit("ReduceMean", edit("Min", edit("Abs", y), _FILL))
    return edit("Less", edit("Abs", y), edit("Mul", usual, 1 / 4))


def _small_zeroed(edit, y):
    return edit("Where", _is_small(edit, y), 0, y)


def _small_negated(edit, y):
    """In the second half of the last axis."""
    width = edit.site.result.shape[-1]
    signs = np.where(np.arange(width) < width // 2, 1.0, -1.0)
    return edit("Where", _is_small(edit, y), edit("Mul", y, signs), y)


def _clamped(edit, y):
    return edit("Min", y, edit("Mul", edit("ReduceMax", _sizes(edit, y)), 1 / 2))


def _shortened(bits):
    """To this many significant bits, by Veltkamp's splitting."""

    def change(edit, y):
        spread = edit("Mul", edit.clamped(y, _FILL), 2.0 ** (24 - bits) + 1)
        short = edit("Sub", spread, edit("Sub", spread, y))
        return edit("Where", edit("Less", edit("Abs", y), _FILL), short, y)

    return change


def _quantized(bits):
    def change(edit, y):
        most = edit("Max", edit("ReduceMax", _sizes(edit, y)), 1e-20)
        step = edit("Div", most, 2.0 ** (bits - 1) - 1)
        steps = edit("Round", edit("Div", edit.clamped(y, _FILL), step))
        return edit("Where", edit("Less", edit("Abs", y), _FILL), edit("Mul", steps, step), y)

    return change


def _in_result(change, fits=lambda site: True):
    return fits, lambda edit: edit.change_result(change)


def _is_float(site):
    return "float" in site.result.type


def _has_axis(axis):
    return lambda site: len(site.result.shape) >= -axis and site.result.shape[axis] > 1


_CURVES = {
    "Erf": lambda edit, x: edit("Tanh", edit("Mul", x, 1.2035)),
    "Relu": lambda edit, x: edit("Max", x, edit("Mul", x, 0.01)),
    "Sigmoid": lambda edit, x: edit("Add", edit("Mul", edit.clamped(x, 2.5), 0.2), 0.5),
    "Sqrt": lambda edit, x: edit("Pow", x, 0.51),
}


def _base_of_two(edit):
    edit.change_operand(0, lambda edit, x: edit("Mul", x, np.log(2)))


def _weights(site):
    """The place of the op's largest constant."""
    places = [n for n in range(len(site.operation.inputs)) if site.constant(n) is not None]
    places = [n for n in places if site.operand(n).is_scaled or site.constant(n).dtype.kind == "f"]
    if site.kind == "MatMulInteger":
        return 1
    return max(places, key=lambda n: site.operand(n).size, default=None)


def _in_constant(change, fits=lambda site: True):
    def plant(edit):
        place = _weights(edit.site)
        values = edit.site.constant(place)
        changed = change(values.astype(np.float64))
        if values.dtype.kind == "f":
            changed = np.clip(changed, np.finfo(values.dtype).min, np.finfo(values.dtype).max)
        else:
            limits = np.iinfo(values.dtype)
            changed = np.clip(np.rint(changed), limits.min, limits.max)
        edit.set_constant(place, np.asarray(changed, values.dtype))

    return lambda site: _weights(site) is not None and fits(site), plant


def _one_negated(values):
    flat = values.flatten()
    flat[np.abs(flat).argmax()] *= -1
    return flat.reshape(values.shape)


def _zero_point(edit):
    step = max(edit.site.operand(0).scales, default=1)
    edit.change_operand(0, lambda edit, x: edit("Add", x, step))


def _row_off(edit):
    """As when the padding goes on the wrong side."""
    axis = edit.HEIGHT
    rows = np.maximum(np.arange(edit.site.operand(0).shape[axis]) - 1, 0)
    edit.change_operand(0, lambda edit, x: edit.gathered(x, rows, axis))


def _is_strided(site):
    return site.kind in _CONVOLUTIONS and site.operand(0).shape[2] >= 2 * site.result.shape[2]


def _stride_ignored(edit):
    def corner(edit, y):
        for axis in (edit.HEIGHT, edit.HEIGHT + 1):
            y = edit.gathered(y, np.arange(edit.site.result.shape[axis]), axis)
        return y

    edit.drop_strides()
    edit.change_result(corner)


# Whether an op has a place for it, and how it is planted.
KINDS = {
    "0.01% too large": _in_result(_scaled(1e-4)),
    "1% too large": _in_result(_scaled(1e-2)),
    "20% too large": _in_result(_scaled(0.2)),
    "an offset of 0.01%": _in_result(_offset(1e-4)),
    "an offset of 1%": _in_result(_offset(1e-2)),
    "an offset of 20%": _in_result(_offset(0.2)),
    "the last axis loses its end": _in_result(_lost(-1), _has_axis(-1)),
    "the last row is lost": _in_result(_lost(-2), _has_axis(-2)),
    "one value is lost": _in_result(_lost_value),
    "small values are 0": _in_result(_small_zeroed, _has_axis(-1)),
    "some small values are negated": _in_result(_small_negated, _has_axis(-1)),
    "a clamp at half the peak": _in_result(_clamped),
    "rounded as float16": _in_result(_shortened(11), lambda site: site.result.type == "float32"),
    "rounded as bfloat16": _in_result(_shortened(8), _is_float),
    "rounded to 8 bits": _in_result(_quantized(8), _is_float),
    "rounded to 4 bits": _in_result(_quantized(4)),
    "an operand is rounded to 8 bits": (
        lambda site: site.kind in _PRODUCTS and _is_float(site),
        lambda edit: edit.change_operand(0, _quantized(8)),
    ),
    "a wrong curve": (
        lambda site: site.kind in _CURVES,
        lambda edit: edit.replace(_CURVES[edit.site.kind]),
    ),
    "powers of 2 for those of e": (lambda site: site.kind.upper() == "SOFTMAX", _base_of_two),
    "swapped operands": (
        lambda site: site.kind in ("Concat", "Div", "Sub"),
        lambda edit: edit.swap_operands(),
    ),
    "a wrong axis": (
        lambda site: site.kind in ("ReduceMean", "Softmax"),
        lambda edit: edit.move_axis(),
    ),
    "a constant is 2% too large": _in_constant(lambda values: values * 1.02),
    "one weight is negated": _in_constant(_one_negated, lambda site: site.kind in _PRODUCTS),
    "a zero point is off by one": (
        lambda site: site.kind == "MatMulInteger" or site.operand(0).is_scaled,
        _zero_point,
    ),
    "the window is a row off": (lambda site: site.kind in _CONVOLUTIONS, _row_off),
    "the stride is ignored": (_is_strided, _stride_ignored),
}
