"""How a model with state is run: its prefill and its decode, its cache, and each run's shapes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from npuvet.device.carrying import Phase, Slot, Wiring
from npuvet.errors import NpuvetError
from npuvet.formats.network import MalformedError, Network, Ports
from npuvet.reference.inputs import free_axes
from npuvet.reference.inputs.options import Inputs, chosen_shapes, require_plain
from npuvet.reference.preparation import FREE_SIZES
from npuvet.reference.sequence.signature import Role, Signature
from npuvet.tensor import Shape

DECODE, PREFILL = 0, 1  # the phases

_USUAL_PROMPT = 8  # tokens


@dataclass(frozen=True, kw_only=True)
class Call:
    """One run of the model. Step 0 is the prefill, which may take several."""

    step: int
    phase: int
    start: int
    """The position of its first token."""
    count: int
    width: int
    """Its tokens, with any padding."""


def signatures(model: Ports, carry: Mapping[str, str], prompt: int | None) -> list[Signature]:
    """That of the decode, and that of the prefill if it has another. Raises NpuvetError."""
    names = model.signatures if isinstance(model, Network) else ()
    decodes = ["decode"] if "decode" in names else [x for x in names if "decode" in x.lower()]
    if len(decodes) > 1:
        raise NpuvetError(f"it has several signatures that may decode: {', '.join(decodes)}.")

    def of(name: str | None) -> Signature:
        try:
            part = model.signature(name) if name and isinstance(model, Network) else model
        except MalformedError as error:
            raise NpuvetError(f"its signature {name} cannot be run alone: {error}.") from None
        require_plain(part)
        return Signature(part, carry)

    decode = of(next(iter(decodes), None))
    if decode.named(Role.USES_CACHE):
        return [decode, decode]
    # Signatures are loaded apart, and so cannot share variables.
    has_own = decodes and not decode.model.is_stateful
    prefills = [of(name) for name in names if has_own and "prefill" in name.lower()]
    prefills.sort(key=lambda each: each.width or 0)
    fitting = [x for x in prefills if not x.width or x.width + 1 >= (prompt or 0)]
    return [decode, *(fitting[:1] or prefills[-1:])]


class Layout:
    def __init__(
        self,
        phases: Sequence[Signature],
        inputs: Inputs,
        data: Mapping[str, Shape],
        prompt: int | None,
        *,
        must_be_fixed: bool,
    ) -> None:
        """`data` has the shapes of the inputs that files give. Raises NpuvetError."""
        self.phases, self.steps = phases, inputs.steps or 0
        decode = self.decode = phases[DECODE]
        shapes = zip(decode.inputs, chosen_shapes(decode.model, inputs.shapes), strict=True)
        self._chosen = {**data, **{name: shape for name, shape in shapes if shape is not None}}
        self._axes = dict(self._growing_axes())
        self.has_tokens = bool(decode.named(Role.TOKENS))
        self._held = max(
            (self._chosen.get(x, [0] * 32)[n] for x, n in self._axes.items()), default=0
        )
        self.context = self._context(inputs.context, (prompt or 1) + self.steps, must_be_fixed)
        """The fixed number of positions, for a cache that would otherwise grow."""
        self._widths = [x.width or (1 if self.context else None) for x in phases]
        self._slots = {name: self._slot(output, name) for output, name in decode.pairs.items()}
        if not self.has_tokens and not decode.time and self._axes and not self.context:
            self._widths[DECODE] = self._growth()
        self.shifts = any(slot.shifts for slot in self._slots.values())
        self.capacity = None if self.shifts else self.context or self._mask_length()
        self.prompt = prompt or self._usual_prompt()
        self.fed = list(dict.fromkeys(y for x in phases for y in x.inputs if y not in self._slots))
        shown = (y for x in phases for y in x.outputs if y not in x.pairs)
        self.shown = list(dict.fromkeys(shown)) or list(decode.outputs)
        self._require_room()

    @property
    def wiring(self) -> Wiring:
        places = {name: place for place, name in enumerate((*self._slots, *self.fed))}
        phases = [
            Phase(
                model=self.phases.index(each),
                inputs=[places[name] for name in each.inputs],
                carried=[places[each.pairs[x]] if x in each.pairs else -1 for x in each.outputs],
                shown=[
                    list(each.outputs).index(x) if x in each.outputs else -1 for x in self.shown
                ],
            )
            for each in self.phases
        ]
        return Wiring(list(self._slots.values()), phases, self.decode.model.is_stateful)

    def calls(self, prompt: int, steps: int) -> Iterator[Call]:
        start, decode, is_merged = 0, self._widths[DECODE], self.phases[-1] is self.decode
        while left := max(prompt - start, 0):
            phase, width = (len(self.phases) - 1 if is_merged and not start else DECODE), decode
            # A signature for the prefill may give no logits, so the last token is decoded.
            if not is_merged and left > 1 and self._may_prefill(start, left - 1):
                phase, width, left = PREFILL, self._widths[PREFILL], left - 1
            count = min(width or left, left)
            yield Call(step=0, phase=phase, start=start, count=count, width=width or left)
            start += count
        count = 1 if self.has_tokens else decode or 1
        for step in range(1, steps + 1):
            yield Call(step=step, phase=DECODE, start=start, count=count, width=decode or 1)
            start += count

    def shapes(self, call: Call) -> list[Shape]:
        """Of the inputs of that call's phase."""
        own = self.phases[call.phase]
        chosen = {x: self._chosen[x] for x in own.named(Role.FRAME, Role.HELD) if x in self._chosen}
        chosen = chosen if own is self.decode else {}
        for name, slot in self._slots.items():
            grows = name in self._axes and not self.context
            chosen[name] = (
                _with(slot.shape, self._axes[name], call.start) if grows else tuple(slot.shape)
            )
        if own.time and own.time[0] not in chosen:
            name, axis = own.time
            chosen[name] = _with(self._solved(own, chosen)[name], axis, call.width)
        shapes = self._solved(own, chosen)
        for name in own.named(Role.MASK, Role.POSITIONS):
            last, is_mask = len(shapes[name]) - 1, own.roles[name] is Role.MASK
            sizes = {last: call.width}
            if is_mask:
                sizes = {last - 1: call.width} if last > 1 else {}
                sizes[last] = self.context or call.start + call.width
            for axis in sizes.keys() & own.inputs[name].free:
                if "batch" not in own.inputs[name].free[axis]:
                    shapes[name] = _with(shapes[name], axis, sizes[axis])
        return list(shapes.values())

    def _solved(self, own: Signature, chosen: Mapping[str, Shape]) -> dict[str, Shape]:
        edges, given = list(own.inputs.values()), list(map(chosen.get, own.inputs))
        for edge in (x for x, shape in zip(edges, given, strict=True) if shape is None):
            if edge.shape is None:
                raise NpuvetError(f"the model gives no shape for {edge.name!r}. Give it --shape.")
        if own.model.format.has_open_sizes:
            return dict(zip(own.inputs, free_axes.solved(edges, given, FREE_SIZES[0]), strict=True))
        return {name: chosen.get(name, edge.shape or ()) for name, edge in own.inputs.items()}

    def _growing_axes(self) -> Iterator[tuple[str, int]]:
        for output, name in self.decode.pairs.items():
            given = self._chosen.get(name, ())
            axis = given.index(0) if 0 in given else self.decode.growing_axis(output)
            if axis is not None:
                yield name, axis

    def _context(self, asked: int | None, needed: int, must_be_fixed: bool) -> int | None:
        decode = self.decode
        if asked and not self._axes:
            raise NpuvetError("--context is for a cache that grows, and this model has none.")
        given = self._held and self._held + (not decode.writes_in_place)
        context = asked or given or (needed if must_be_fixed and self._axes else None)
        has_mask = decode.named(Role.MASK, Role.LAST_POSITION) and not decode.named(Role.USES_CACHE)
        if context and (not has_mask or (decode.width or 1) > 1):
            raise NpuvetError(
                "its cache grows, and can have a fixed size only in a model that takes one token "
                "at a time, with a mask to hide the empty positions. Export it in that form."
            )
        return context

    def _slot(self, output: str, name: str) -> Slot:
        decode = self.decode
        edge, after = decode.inputs[name], decode.outputs[output]
        slot = Slot(
            edge.type, self._solved(decode, self._chosen)[name], edge.quantization.zero_point
        )
        if name in self._axes:
            shifts = bool(self.context) and not decode.writes_in_place
            shape = _with(
                slot.shape, self._axes[name], self.context - shifts if self.context else 0
            )
            return replace(slot, shape=shape, is_fixed=bool(self.context), shifts=shifts)
        pairs = enumerate(zip(slot.shape, after.shape or (), strict=False))
        sizes = [a for axis, (a, b) in pairs if a != b and not {axis} & {*edge.free, *after.free}]
        # A mask as long as the cache means that the model puts each entry at its position.
        return (
            replace(slot, is_fixed=True, shifts=sizes[0] != self._mask_length()) if sizes else slot
        )

    def _growth(self) -> int:
        """By how much a frame makes the cache of a streaming model grow."""
        decode, call = self.decode, Call(step=0, phase=DECODE, start=0, count=1, width=1)
        if not isinstance(decode.model, Network):
            return 1
        after = dict(
            zip(decode.outputs, decode.model.sized(self.shapes(call)).outputs, strict=True)
        )
        growing = (
            (after[x].shape, self._axes[y]) for x, y in decode.pairs.items() if y in self._axes
        )
        return max([1, *(shape[axis] for shape, axis in growing if shape)])

    def _mask_length(self) -> int | None:
        masks = (self.decode.inputs[name] for name in self.decode.named(Role.MASK))
        return next(
            (x.shape[-1] for x in masks if x.shape and len(x.shape) - 1 not in x.free), None
        )

    def _usual_prompt(self) -> int:
        decode, last = self._widths[DECODE], self._widths[-1]
        if self.phases[-1] is self.decode:
            return decode or _USUAL_PROMPT
        usual = (last or _USUAL_PROMPT) + (decode or 1)
        return max(min(usual, self.capacity - self.steps), 1) if self.capacity else usual

    def _may_prefill(self, start: int, count: int) -> bool:
        """Padding leaves entries behind, which only a later write at their positions undoes."""
        width = self._widths[PREFILL]
        if not width or count >= width:
            return True
        fits = start + width <= self.capacity if self.capacity else not start
        return fits and not self.shifts and not self._axes

    def _require_room(self) -> None:
        *_, last = self.calls(self.prompt, self.steps)
        if last.count < last.width and (self.shifts or self._axes):
            raise NpuvetError(f"it takes {last.width} tokens at a time, and a step has only one.")
        if self.capacity and (over := last.start + last.width - self.capacity) > 0:
            most = self.steps - -(-over // last.count)
            cure = f"Use --steps {most} or fewer" if most > 0 else "Use a shorter prompt"
            raise NpuvetError(
                f"its cache holds {self.capacity:,} positions, and the prefill and {self.steps:,} "
                f"steps take {self.capacity + over:,}. {cure}."
            )


def _with(shape: Sequence[int], axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
