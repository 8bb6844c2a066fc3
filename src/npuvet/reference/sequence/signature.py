"""One way to call a model with state, and the role that exporters' names give each input."""

from __future__ import annotations

import enum
import re
from collections.abc import Mapping
from functools import cached_property

from npuvet.errors import NpuvetError
from npuvet.formats.network import Edge, Network, Ports
from npuvet.reference.sequence.pairs import paired, words


class Role(enum.Enum):
    STATE = "state"
    TOKENS = "tokens"
    POSITIONS = "positions"
    MASK = "mask"
    PAST_LENGTH = "the length so far"
    LAST_POSITION = "the last position"
    TOTAL_LENGTH = "the total length"
    USES_CACHE = "true after the prefill"
    ZEROS = "zeros"
    HELD = "the same at each step"
    FRAME = "a new frame"


_OF_INTEGERS = {
    Role.TOKENS: "(decoder_)?input_ids?|(input_)?tokens?(_ids?)?",
    Role.POSITIONS: "(input_|cache_|start_)?pos(itions?)?(_ids?)?|offset",
    Role.PAST_LENGTH: "(past|cache)(_seq(uence)?)?_len(gth)?",
    Role.LAST_POSITION: "seqlens_k",
    Role.TOTAL_LENGTH: "total_seq(uence)?_len(gth)?",
    Role.ZEROS: "token_type_ids|(num_)?logits_to_keep",
}
_MASK = "((decoder_)?attention|attn|causal)_mask"
_LENGTHS = re.compile("past|cache|seq|len|time", re.IGNORECASE)


class Signature:
    def __init__(self, model: Ports, carry: Mapping[str, str]) -> None:
        """Raises NpuvetError."""
        self.model, (inputs, outputs) = model, model.names
        self.inputs = dict(zip(inputs, model.inputs, strict=True))
        self.outputs = dict(zip(outputs, model.outputs, strict=True))
        self.pairs = paired(self.inputs, self.outputs, carry, may_guess=not model.is_stateful)
        """The input of each output that is state."""
        state = set(self.pairs.values())
        roles = {x: Role.STATE if x in state else self._role(x) for x in self.inputs}
        has_tokens = Role.TOKENS in roles.values()
        has_positions = has_tokens or Role.POSITIONS in roles.values()
        for name in (name for name, role in roles.items() if role is Role.FRAME):
            if name.lower() == "mask" and has_positions:  # for any other model, that may be data
                roles[name] = Role.MASK
            elif has_tokens or words(name)[:1] == ["encoder"]:
                roles[name] = Role.HELD
        self.roles = roles

    def named(self, *roles: Role) -> list[str]:
        return [name for name, role in self.roles.items() if role in roles]

    @cached_property
    def logits(self) -> str | None:
        """The output that scores the next token."""
        others = [name for name in self.outputs if name not in self.pairs]
        named = [name for name in others if "logits" in name.lower()]
        is_sole = len(others) == 1 and self.named(Role.TOKENS) and "hidden" not in others[0]
        return next(iter(named or others * bool(is_sole)), None)

    @cached_property
    def time(self) -> tuple[str, int] | None:
        """The input that has an axis of tokens, or of their embeddings, and that axis."""
        for name, edge in self.inputs.items():
            rank, role = len(edge.shape or ()), self.roles[name]
            if role is Role.TOKENS and rank and "batch" not in edge.free.get(rank - 1, ""):
                return name, rank - 1
            if role is Role.FRAME and "embed" in name.lower() and rank == 3:
                return name, 1
        return None

    @cached_property
    def width(self) -> int | None:
        """How many tokens one run takes. None is any number."""
        if self.time is None:
            positions = (self.inputs[name] for name in self.named(Role.POSITIONS))
            return max(((edge.shape or (1,))[-1] for edge in positions), default=1)
        edge, axis = self.inputs[self.time[0]], self.time[1]
        # optimum leaves the axis free in a decoder that was traced for one token.
        is_single = self.logits and self.outputs[self.logits].free.get(axis) == "1"
        return (edge.shape or ())[axis] if axis not in edge.free else 1 if is_single else None

    @cached_property
    def writes_in_place(self) -> bool:
        """Whether its attention takes a cache with room to spare, as ONNX Runtime's does."""
        return any(self._is_read_by_attention(self.inputs[x]) for x in self.named(Role.STATE))

    def growing_axis(self, output: str) -> int | None:
        """Of the state that goes through this output."""
        edge, after = self.inputs[self.pairs[output]], self.outputs[output].free
        data = self.named(Role.TOKENS, Role.FRAME, Role.HELD)
        shared = {name for x in data for name in self.inputs[x].free.values() if name}
        axes = {
            axis: name
            for axis, name in edge.free.items()
            if "batch" not in name.lower() and (axis or _LENGTHS.search(name))
            if name not in shared and (not name or after.get(axis) != name)
        }
        likely = [axis for axis, name in axes.items() if _LENGTHS.search(name)] or list(axes)
        if len(likely) > 1:
            raise NpuvetError(
                f"{edge.name} is {edge.describe()}, and nothing tells along which axis it grows. "
                "Give its shape before the prefill, with 0 for that axis, as --shape NAME=SHAPE."
            )
        return next(iter(likely), None)

    def _role(self, name: str) -> Role:
        edge, plain = self.inputs[name], name.lower()
        if plain == "use_cache_branch":
            return Role.USES_CACHE
        if re.fullmatch(_MASK, plain) and edge.shape:
            return Role.MASK
        if "int" not in edge.type or edge.is_scaled:
            return Role.FRAME
        role = next((x for x, names in _OF_INTEGERS.items() if re.fullmatch(names, plain)), None)
        # ONNX Runtime's model builder gives that name to what its attention reads as a position.
        if role is Role.PAST_LENGTH and self._is_read_by_attention(edge):
            return Role.LAST_POSITION
        return role or Role.FRAME

    def _is_read_by_attention(self, edge: Edge) -> bool:
        operations = self.model.operations if isinstance(self.model, Network) else ()
        return any(x.kind.endswith("GroupQueryAttention") and edge in x.inputs for x in operations)
