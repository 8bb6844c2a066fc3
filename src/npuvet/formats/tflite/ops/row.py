"""What a row of TFLite's table of ops holds, and what follows from it in each direction."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npuvet.formats.importing import Call, FileOp, Move, made, moved, require
from npuvet.formats.model import InexpressibleError
from npuvet.graph import Node, Op
from npuvet.ops.activation import Activation
from npuvet.ops.window import AutoPad, Padding
from npuvet.tensor import Array, DType, Tensor

FUSED = {
    Activation.NONE: schema.ActivationFunctionType.NONE,
    Activation.RELU: schema.ActivationFunctionType.RELU,
    Activation.RELU6: schema.ActivationFunctionType.RELU6,
    Activation.RELU1: schema.ActivationFunctionType.RELU_N1_TO_1,
}
_USUAL = ("uint8", "int8", "int16", "float32")


class Variable(Tensor):
    """The state of a recurrent operator. It starts as zeros, and stays from run to run."""


class Operator(NamedTuple):
    name: str
    version: int
    options: Any
    inputs: Sequence[Tensor | None]


class Export(NamedTuple):
    """What `exported` adds to the row's own fields."""

    fields: Mapping[str, Any] = {}  # of the options
    inputs: Sequence[Tensor | None] = ()  # if they are not just the node's
    since: int = 1  # the version that its attributes need


@dataclass(frozen=True)
class Row:
    """A builtin operator. A fused activation goes both ways wherever its options have one.

    An operator that these fields cannot describe has a subclass, with `exported` or `imported`.
    """

    name: str
    kind: type[Op] | None = None  # its op, if it has one of its own
    # In uint8, int8, int16 and float32, as in the converter's op_version.cc, since delegates go by
    # them. 0 where the operator does not have the type, and none if it is only imported.
    versions: tuple[int, ...] = ()
    options: str = ""  # the schema's name for its table of options, without `Options`
    fields: Mapping[str, str] = field(default_factory=dict)  # of that table, to attributes
    _: KW_ONLY
    # The other types that it has, each with any version but 1, as in "int32 int64:4". Here a type
    # that is mostly quantized stands for plain integers.
    also: str = ""
    typed_by: int = 0  # the operand whose type that is
    operands: Sequence[str] = ()  # attributes that follow its one input, as int32 operands
    move: Move | None = None  # how it is imported, if it only moves values
    make: Callable[[FileOp], Array] | None = None  # or its result, if that takes no rounding

    requantizes: ClassVar[bool] = False  # whether it moves values into another quantization
    has_own_activation: ClassVar[bool] = False  # whether the one in its options is not a fused one

    def exports(self, node: Node) -> bool:
        """Whether it is the row for this op, where several have one kind."""
        return True

    def exported(self, op: Any, node: Node) -> Export:
        return Export()

    def imported(self, source: FileOp) -> Call:
        if self.move:
            return moved(x := source.tensor(0), self.move(x.values, source))
        return made(self.make(source)) if self.make else self.call(source)

    def call(self, source: FileOp, **attributes: Any) -> Call:
        """Its op, with these attributes and those that the row describes."""
        own: dict[str, Any] = {name: source.numbers(n) for n, name in enumerate(self.operands, 1)}
        for key, name in self.fields.items():
            # A file may leave its options out, and then each flag is off.
            absent = [False] if getattr(self.kind, name, None) is False else []
            own[name] = getattr(source.options, key, *absent)
        assert self.kind is not None
        return Call(self.kind(**own | attributes), source.tensors(1 if self.operands else None))

    def operator(self, node: Node) -> Operator:
        op: Any = node.op
        own, x = self.exported(op, node), node.inputs[self.typed_by]
        version = self.version(x.dtype.value, x.is_scaled)
        plain = "plain " * (x.is_whole and x.dtype.is_quantized)
        require_expressible(version > 0, f"{plain}{x.dtype.value} {self.name}")
        table = getattr(schema, f"{self.options}OptionsT")() if self.options else None
        usual = {key: getattr(op, name) for key, name in self.fields.items()}
        for key, value in {**usual, **own.fields}.items():
            setattr(table, key, value)
        if table and hasattr(table, "fusedActivationFunction") and not self.has_own_activation:
            table.fusedActivationFunction = FUSED[getattr(op, "activation", Activation.NONE)]
        inputs = own.inputs or followed_by(node, **{x: getattr(op, x) for x in self.operands})
        return Operator(self.name, max(version, own.since), table, inputs)

    def version(self, dtype: str, is_scaled: bool) -> int:
        return self._versions.get((dtype, is_scaled), 0)

    @cached_property
    def _versions(self) -> dict[tuple[str, bool], int]:
        """By a type's name, and whether it has a scale."""
        usual = zip(_USUAL, self.versions, strict=False)
        others = (word.partition(":") for word in self.also.split())
        known = {(name, name != "float32"): version for name, version in usual}
        for name, _, version in others:
            known[name, name in ("int4", "uint4")] = int(version or 1)
        return known


def require_expressible(possible: object, what: str) -> None:
    if not possible:
        raise InexpressibleError(f"TFLite has no {what}")


def numbers(node: Node, name: str, values: Any) -> Tensor:
    """An attribute as an int32 operand."""
    data = np.array(values, np.int32)
    return Tensor(f"{node.outputs[0].name}_{name}", data.shape, DType.INT32, data=data)


def followed_by(node: Node, **attributes: Any) -> list[Tensor]:
    """The node's inputs, and then these attributes as operands."""
    return [*node.inputs, *(numbers(node, *each) for each in attributes.items())]


def export_window(op: Any) -> dict[str, Any]:
    require_expressible(not any(op.pads), "explicit pads")
    require_expressible(
        op.auto_pad is not AutoPad.SAME_LOWER, "padding whose odd one out comes first"
    )
    require_expressible(len(op.stride) > 1, "window along one axis")
    padding = getattr(schema.Padding, op.auto_pad.padding(op.padding).name)
    return {
        "padding": padding,
        **dict(zip(("strideW", "strideH", "strideD"), op.stride[::-1], strict=False)),
    }


def import_window(options: Any) -> dict[str, Any]:
    require(options)
    padding = Padding.SAME if options.padding == schema.Padding.SAME else Padding.VALID
    stride = tuple(
        getattr(options, x) for x in ("strideD", "strideH", "strideW") if hasattr(options, x)
    )
    return {"padding": padding, "stride": stride, "pads": (0,) * 2 * len(stride)}
