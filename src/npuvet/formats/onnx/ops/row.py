"""What a row of ONNX's table of ops holds, and what follows from it in each direction."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from npuvet.formats.importing import Call, FileOp, Move, moved, require
from npuvet.graph import Node, Op

if TYPE_CHECKING:  # it loads all of `onnx`, which importing can do without
    from npuvet.formats.onnx.draft import Draft as Draft
else:
    Draft = Any


@dataclass(frozen=True)
class Row:
    """An operator. On import, the `options` are the node's attributes and the model's `opset`.

    An operator that these fields cannot describe has a subclass, with `exported` or `imported`.
    """

    name: str  # of several operators, joined by commas, if ONNX has no one for the op
    kind: type[Op] | None = None  # its op, if it has one of its own
    attributes: Mapping[str, str] = field(default_factory=dict)  # ONNX's names, to the op's
    defaults: Mapping[str, Any] = field(default_factory=dict)  # ONNX's own, for those
    _: KW_ONLY
    operand: Callable[[Draft, Any], Any] | None = None  # what is exported as a last one, of int64
    move: Move | None = None  # how it is imported, if it only moves values
    opset: int = 1  # the first that has it

    images: ClassVar[bool] = False  # whether it needs a graph with the channels first

    def exported(self, draft: Draft, op: Any, node: Node) -> str | Sequence[str]:
        """Add its nodes, and return the name of each real result."""
        inputs = list(map(draft.read, node.inputs))
        if self.operand:
            inputs.append(draft.constant(self.operand(draft, op)))
        attributes = {key: getattr(op, name) for key, name in self.attributes.items()}
        if "axis" in attributes:
            attributes["axis"] = draft.axis(attributes["axis"])
        return draft.node(self.name, *inputs, **attributes)

    def imported(self, source: FileOp) -> Call:
        if self.move:
            return moved(x := source.tensor(0), self.move(x.values, source))
        require("broadcast" not in source.options)  # before opset 7, that meant another rule
        return Call(self.op(source), source.tensors())

    def op(self, source: FileOp, **attributes: Any) -> Op:
        """With these attributes, and those that the row describes."""
        given = {**self.defaults, **source.options}
        for key, name in self.attributes.items():
            is_flag = isinstance(getattr(self.kind, name, None), bool)
            attributes[name] = bool(given[key]) if is_flag else given[key]
        assert self.kind is not None
        return self.kind(**attributes)


def import_axes(source: FileOp) -> tuple[int, ...] | None:
    """From the second operand, or in an older opset from an attribute."""
    return source.numbers(1) if source.has(1) else source.options.get("axes")
