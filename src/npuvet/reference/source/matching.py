"""Tells which of the source's inputs or outputs each of a compiled model's is, or asks."""

from __future__ import annotations

import math
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from npuvet.errors import NpuvetError
from npuvet.formats.compiled import Compiled
from npuvet.formats.network import Edge, Ports
from npuvet.reference.inputs.options import listed
from npuvet.reference.source.layout import Layout, fitting
from npuvet.reference.source.pair import End, Pair, same_steps

ROLES, _COMPILED = ("input", "output"), "compiled model"
_MEANINGS = {
    Layout.SAME: "in the same order",
    Layout.NCHW: "with the source's last axis moved to the front, as from NHWC to NCHW",
    Layout.NHWC: "with the source's channels moved to the end, as from NCHW to NHWC",
}


@dataclass(frozen=True)
class Wish:
    """What the user says of one of the compiled model's inputs or outputs."""

    place: int
    layout: Layout | None


def edges_of(model: Ports, role: str) -> Sequence[Edge]:
    return model.inputs if role == "input" else model.outputs


def wishes(
    compiled: Ports, source: Ports, pairs: Mapping[str, str], which: str = _COMPILED
) -> dict[str, dict[int, Wish]]:
    """For each role, by the compiled place."""
    found: dict[str, dict[int, Wish]] = {role: {} for role in ROLES}
    for key, text in pairs.items():
        value, _, suffix = text.rpartition(":")
        layout = next((each for each in Layout if each.value == suffix.lower() and value), None)
        readings = [
            (role, own, other)
            for role in ROLES
            if (own := _place(key, edges_of(compiled, role), role)) is not None
            if (other := _place(value if layout else text, edges_of(source, role), role))
            is not None
        ]
        if not readings:
            raise NpuvetError(
                f"--match {key}={text} names no two inputs and no two outputs. Use names, or "
                f"input0, output0 and so on.{_both(compiled, which)}{_both(source, 'source')}"
            )
        if len(readings) > 1:
            choices = (_option(f"{role}{own}", text) for role, own, _ in readings)
            raise NpuvetError(f"--match {key}={text} fits two. Write {' or '.join(choices)}")
        ((role, own, other),) = readings
        if own in found[role] or any(wish.place == other for wish in found[role].values()):
            raise NpuvetError(f"--match {key}={text} names an {role} that is already matched.")
        found[role][own] = Wish(other, layout)
    if isinstance(compiled, Compiled) and compiled.is_from_source:
        for role, wished in found.items():
            taken = {*wished, *(wish.place for wish in wished.values())}
            places = set(range(len(edges_of(compiled, role)))) - taken
            wished.update({place: Wish(place, Layout.SAME) for place in places})
    return found


def _both(model: Ports, which: str) -> str:
    return f"\n  The {which} takes {listed(model.inputs)}, and gives {listed(model.outputs)}."


def _place(word: str, edges: Sequence[Edge], role: str) -> int | None:
    numbers = range(len(edges))
    for words in ([x.name for x in edges], [f"{role}{n}" for n in numbers], [*map(str, numbers)]):
        if words.count(word) == 1:
            return words.index(word)
    return None


def _word(place: int, edges: Sequence[Edge], role: str) -> str:
    """One that stands for this edge, though another may be named `input1`."""
    words = (f"{role}{place}", edges[place].name, str(place))
    return next((word for word in words if _place(word, edges, role) == place), words[0])


def _option(key: str, value: str) -> str:
    return f"--match {shlex.quote(f'{key}={value}')}"


class Matching:
    """Only what the two files say decides it, and never which choice would pass."""

    def __init__(
        self, role: str, compiled: Sequence[Edge], source: Sequence[End], which: str = _COMPILED
    ) -> None:
        """`which` is what a message calls the model that was made from the source."""
        self._role, self._own, self._ends, self._which = role, compiled, source, which
        self._others = [end.edge for end in source]

    def pairs(self, wished: Mapping[int, Wish]) -> list[Pair]:
        """In the compiled model's order. It may have fewer outputs than the source."""
        role, counts = self._role, (len(self._own), len(self._ends))
        if counts[0] > counts[1] or (role == "input" and counts[0] < counts[1]):
            raise NpuvetError(
                f"this is not its source: the {self._which}'s {role}s are {listed(self._own)}, "
                f"and the source's are {listed(self._others)}."
            )
        places = {own: wish.place for own, wish in wished.items()}
        while len(places) < len(self._own):
            own, other = self._next(places)
            places[own] = other
        layouts = {own: wish.layout for own, wish in wished.items()}
        return [self._pair(own, other, layouts.get(own)) for own, other in sorted(places.items())]

    def _next(self, places: Mapping[int, int]) -> tuple[int, int]:
        """A match that is the only one by name, or else by shape, or else by quantization."""
        free = [other for other in range(len(self._ends)) if other not in places.values()]
        choices = {
            own: [other for other in free if fitting(edge.shape or (), self._others[other])]
            for own, edge in enumerate(self._own)
            if own not in places
        }
        tests: Sequence[Callable[[Edge, End], bool]] = (
            lambda edge, end: bool(edge.name) and edge.name == end.edge.name,
            lambda edge, end: True,
            lambda edge, end: same_steps(edge, end.inner),
        )
        for test in tests:
            kept = {
                own: [other for other in others if test(self._own[own], self._ends[other])]
                for own, others in choices.items()
            }
            for own, others in kept.items():
                if len(others) == 1 == list(kept.values()).count(others):
                    return own, others[0]
        own = min(choices, key=lambda own: len(choices[own]))
        raise self._question(own, choices[own], free)

    def _question(self, own: int, choices: Sequence[int], free: Sequence[int]) -> NpuvetError:
        problem = f"fits more than one of the source's {self._role}s. Say which it is"
        if len(choices) == 1:
            problem = f"and another both fit only one of the source's {self._role}s. If it is that"
        if not choices:
            choices = [other for other in free if self._others[other].size == self._own[own].size]
            problem = f"has the shape of none of the source's {self._role}s, {listed(self._others)}"
            problem += ". If it is one of them reshaped" if choices else "."
        lines = (f"\n  {self._choice(own, x)}  for {listed([self._others[x]])}" for x in choices)
        return NpuvetError(f"{self._subject(own)} {problem}{':' * bool(choices)}{''.join(lines)}")

    def _pair(self, own: int, other: int, layout: Layout | None) -> Pair:
        edge, end = self._own[own], self._ends[other]
        both = f"{self._subject(own)} and the source's {listed([end.edge])}"
        layouts = fitting(edge.shape or (), end.edge)
        if layout is None and len(layouts) > 1:
            lines = (f"\n  {self._choice(own, other, x)}  {_MEANINGS[x]}" for x in layouts)
            raise NpuvetError(f"{both} fit in more than one layout. Say which:{''.join(lines)}")
        pair = Pair(edge, end, layout or [*layouts, Layout.SAME][0], other)
        if math.prod(pair.source_shape) != edge.size:
            raise NpuvetError(f"{both} differ in size.")
        if len(edge.scales) > 1 or len(end.edge.scales) > 1:
            raise NpuvetError(f"{both} cannot be matched with a scale for each channel.")
        return pair

    def _subject(self, own: int) -> str:
        return f"the {self._which}'s {self._role} {own}, {listed([self._own[own]])},"

    def _choice(self, own: int, other: int, layout: Layout | None = None) -> str:
        value = _word(other, self._others, self._role) + (f":{layout.value}" if layout else "")
        return _option(_word(own, self._own, self._role), value)
