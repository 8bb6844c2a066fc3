"""Writes .xmodel files that XIR loads. It shares no code with npuvet's reader."""

import struct
from dataclasses import dataclass, field

import numpy as np


class Unsigned(int):
    """An attribute that is stored in 64 bits."""


def _varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, value):
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    if isinstance(value, float):
        return _varint(number << 3 | 5) + struct.pack("<f", value)
    value = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _repeated(number, values):
    return b"".join(_field(number, value) for value in values)


def _value(value):
    if isinstance(value, dict):
        number = {int: 22, str: 26, bytes: 27}[type(next(iter(value.values())))]
        entries = (
            _field(1, key) + _field(2, _field(1, x) if number == 27 else x)
            for key, x in value.items()
        )
        return _field(number, _repeated(1, entries))
    if isinstance(value, list):
        return _field(14, _repeated(1, value))
    if isinstance(value, bytes):
        return _field(12, _field(1, value))
    return _field({bool: 4, int: 5, Unsigned: 8, float: 9, str: 11}[type(value)], value)


def _attributes(number, attributes):
    return _repeated(number, (_field(1, k) + _field(2, _value(v)) for k, v in attributes.items()))


@dataclass(eq=False)
class Op:
    name: str
    kind: str
    shape: tuple
    arguments: dict
    attributes: dict
    tensor: dict
    """The attributes of the tensor that it makes, which has its name."""

    @property
    def fix_point(self):
        return self.tensor["fix_point"]

    def encoded(self):
        type_and_bits = (2, 8) if "fix_point" in self.tensor else (4, 32)
        tensor = _field(1, self.name) + _repeated(2, self.shape) + _attributes(10, self.tensor)
        tensor += b"".join(map(_field, (5, 6), type_and_bits))
        arguments = (
            _field(1, name) + _repeated(2, (op.name for op in ops))
            for name, ops in self.arguments.items()
        )
        head = _field(1, self.name) + _field(2, self.kind) + _attributes(3, self.attributes)
        return head + _repeated(4, arguments) + _field(5, tensor)


@dataclass
class Subgraph:
    name: str = "root"
    attributes: dict = field(default_factory=dict)
    ops: list = field(default_factory=list)

    def add(
        self, name, kind, shape, *inputs, fix_point=None, weights=None, bias=None, **attributes
    ):
        named = {"input": list(inputs), "weights": [weights], "bias": [bias]}
        arguments = {key: ops for key, ops in named.items() if any(ops)}
        tensor = {}
        if fix_point is not None:
            tensor = {"fix_point": fix_point, "bit_width": 8, "if_signed": True}
            tensor["round_mode"] = "DPU_ROUND"
        self.ops.append(Op(name, kind, tuple(shape), arguments, attributes, tensor))
        return self.ops[-1]

    def data(self, name, shape, fix_point=None):
        kind, dtype = ("data", "FLOAT32") if fix_point is None else ("data-fix", "XINT8")
        op = self.add(name, kind, shape, fix_point=fix_point, data_type=dtype)
        op.attributes["shape"] = list(shape)
        return op

    def constant(self, name, values, fix_point=None):
        kind, dtype = ("const", "FLOAT32") if fix_point is None else ("const-fix", "XINT8")
        values = np.asarray(values, "<f4" if fix_point is None else np.int8)
        op = self.add(name, kind, values.shape, fix_point=fix_point, data_type=dtype)
        op.attributes.update(shape=list(values.shape), data=values.tobytes())
        return op

    def fix(self, name, x, fix_point, round_mode="DPU_ROUND"):
        op = self.add(name, "fix", x.shape, x, bit_width=8, if_signed=True, round_mode=round_mode)
        op.attributes["fix_point"] = fix_point
        return op

    def encoded(self):
        names = _repeated(3, (op.name for op in self.ops))
        return _field(1, self.name) + names + _attributes(5, self.attributes)


def encode(*subgraphs, **attributes):
    """A lone subgraph named `root` makes an uncompiled model."""
    root = subgraphs[0].encoded()
    if subgraphs[0].name != "root":
        root = _field(1, "root") + _repeated(10, (each.encoded() for each in subgraphs))
    # XIR needs each op to come after its operands.
    inputs_first = sorted(subgraphs, key=lambda each: each.attributes.get("device") != "USER")
    ops = _repeated(5, (op.encoded() for each in inputs_first for op in each.ops))
    return _field(1, "model") + ops + _field(10, root) + _attributes(11, attributes)
