"""What a row of ONNX's table of ops holds, and what follows from it in each direction."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from npuvet.formats.importing import Call, FileOp, Move, made, moved, require
from npuvet.formats.model import InexpressibleError
from npuvet.graph import Node, Op

if TYPE_CHECKING:  # it loads all of `onnx`, which importing can do without
    from npuvet.formats.onnx.draft import Draft as Draft
else:
    Draft = Any

MICROSOFT = "com.microsoft."


@dataclass(frozen=True)
class Row:
    """An operator. On import, the `options` are the node's attributes, the `native` node itself,
    and the model's `opset`.

    An operator that these fields cannot describe has a subclass, with `exported` or `imported`.
    """

    name: str  # of several operators, joined by commas, if ONNX has no one for the op
    kind: type[Op] | None = None  # its op, if it has one of its own
    attributes: Mapping[str, str] = field(default_factory=dict)  # ONNX's names, to the op's
    defaults: Mapping[str, Any] = field(default_factory=dict)  # ONNX's own, if not the op's
    _: KW_ONLY
    operand: Callable[[Draft, Any], Any] | None = None  # what is exported as a last one, of int64
    move: Move | None = None  # how it is imported, if it only moves values
    make: Callable[[FileOp], Any] | None = None  # or its result, if that takes no rounding
    # For an op with optional operands: the name of each input after those that it always has.
    required: int = 0
    optional: Sequence[str] = ()

    images: ClassVar[bool] = False  # whether it needs a graph with the channels first

    def exports(self, op: Any) -> bool:
        """Whether it is the row for this op, where several have one kind."""
        return True

    def exported(self, draft: Draft, op: Any, node: Node) -> str | Sequence[str]:
        """Add its nodes, and return the name of each real result."""
        inputs = self.inputs(draft, op, node)
        if self.operand:
            inputs.append(draft.argument(self.operand(draft, op)))
        return self.written(draft, op, node, inputs)

    def storing(self, op: Any) -> dict[str, Any]:
        """More attributes for the quantizer of its result."""
        return {}

    def inputs(self, draft: Draft, op: Any, node: Node) -> list[str]:
        inputs = list(map(draft.read, node.inputs))
        if not self.optional:
            return inputs
        names = op.optional or self.optional
        given = dict(zip(names, inputs[self.required :], strict=False))
        return [*inputs[: self.required], *(given.get(name, "") for name in self.optional)]

    def written(
        self, draft: Draft, op: Any, node: Node, inputs: Sequence[str], **more: Any
    ) -> str | Sequence[str]:
        """Add its one node, with the attributes that the row describes and these."""
        attributes = {key: getattr(op, name) for key, name in self.attributes.items()}
        attributes = {k: x.value if isinstance(x, enum.Enum) else x for k, x in attributes.items()}
        if "axis" in attributes:
            attributes["axis"] = draft.axis(attributes["axis"])
        gives = getattr(op, "gives", range(len(node.outputs)))
        if list(gives) == [0]:
            return draft.node(self.name, *inputs, **attributes | more)
        names = {place: f"{x.name}_real" for place, x in zip(gives, node.outputs, strict=True)}
        outputs = [names.get(place, "") for place in range(max(gives) + 1)]
        draft.node(self.name, *inputs, outputs=outputs, **attributes | more)
        return list(names.values())

    def imported(self, source: FileOp) -> Call:
        if self.move:
            return moved(x := source.tensor(0), self.move(x.values, source))
        if self.make:
            return made(self.make(source))
        require("broadcast" not in source.options)  # before opset 7, that meant another rule
        return Call(self.op(source), source.tensors())

    def op(self, source: FileOp, **attributes: Any) -> Op:
        """With these attributes, and those that the row describes."""
        assert self.kind is not None
        given, own = {**self.defaults, **source.options}, dict[str, Any]()
        for key, name in self.attributes.items():
            if key in given:
                usual: Any = getattr(self.kind, name, None)
                is_word, is_flag = isinstance(usual, enum.Enum), isinstance(usual, bool)
                own[name] = (
                    type(usual)(given[key].lower())
                    if is_word
                    else bool(given[key])
                    if is_flag
                    else given[key]
                )  # type: ignore[call-arg,misc,unused-ignore]
        if "gives" in self.kind.__dataclass_fields__:
            own["gives"] = tuple(n for n, name in enumerate(given["native"].output) if name)
        if self.optional:
            names = [*self.optional, *[""] * len(source.edges)]
            own["optional"] = tuple(x for n, x in enumerate(names, self.required) if source.has(n))
            require(all(own["optional"]))
        return self.kind(**own | attributes)


def named(*names: str) -> dict[str, str]:
    """Attributes that ONNX and the op call the same."""
    return {name: name for name in names}


def import_axes(source: FileOp) -> tuple[int, ...] | None:
    """From the second operand, or in an older opset from an attribute."""
    return source.numbers(1) if source.has(1) else source.options.get("axes")


def require_expressible(possible: object, what: str) -> None:
    if not possible:
        raise InexpressibleError(f"ONNX has no {what}")


def require_only(source: FileOp, *known: str) -> None:
    """ONNX Runtime's own operators gain attributes without a new version."""
    require(source.options.keys() <= {"opset", "native", *known})
