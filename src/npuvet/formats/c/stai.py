"""Reads the macros in which ST Edge AI's header describes a network."""

from __future__ import annotations

import re

import numpy as np

from npuvet.formats.c.declarations import without_comments
from npuvet.formats.c.network import Description
from npuvet.formats.network import Edge, MalformedError

_TYPES = {
    "FLOAT32": "float32",
    "FLOAT64": "float64",
    "BOOL": "bool",
    **{f"S{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_TEXTS = {"name": "MODEL_NAME", "origin": "ORIGIN_MODEL_NAME"}
_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)[fFuUlL]*")


def is_header(text: str, name: str) -> bool:
    return bool(re.search(rf"#\s*define\s+STAI_{name.upper()}_IN_1_FORMAT\b", text))


class _Macros:
    def __init__(self, header: str, name: str) -> None:
        self._prefix = f"STAI_{name.upper()}_"
        joined = without_comments(re.sub(r"\\\r?\n", " ", header))
        self._values = dict(re.findall(rf"#\s*define\s+{self._prefix}(\w+)[ \t]+(.*)", joined))

    def word(self, key: str, pattern: str) -> str:
        found = re.search(pattern, self._values.get(key, ""))
        return found[1] if found else ""

    def numbers(self, *keys: str) -> list[float]:
        """Of the first of the keys that is there."""
        key = next((key for key in keys if key in self._values), "")
        words = re.findall(r"[^\s(){},]+", self._values.get(key, ""))
        found = [match for word in words if (match := _NUMBER.fullmatch(word))]
        if len(found) < len(words):
            raise MalformedError(f"{self._prefix}{key} is not made of plain numbers")
        return [float(match[1]) for match in found]

    def optional(self, key: str) -> int | None:
        return next(map(int, self.numbers(key)), None)

    def whole(self, key: str) -> int:
        if (number := self.optional(key)) is None or not 0 <= number < 2**32:
            raise MalformedError(f"its header has no usable {self._prefix}{key}")
        return number

    def sizes(self, kind: str) -> list[int]:
        count = self.optional(f"{kind}S_NUM") or 0
        return [self.whole(f"{kind}_{n}_SIZE_BYTES") for n in range(1, count + 1)]


def read(header: str, name: str) -> Description:
    macros, rooms = _Macros(header, name), {}

    def edges(side: str, role: str) -> list[Edge]:
        found = []
        for number in range(macros.whole(f"{side}_NUM")):
            key = f"{side}_{number + 1}"
            edge = _edge(macros, key, f"{role}{number}")
            rooms[edge] = macros.whole(f"{key}_SIZE_BYTES")
            if edge.size != macros.whole(f"{key}_SIZE") or edge.bytes > rooms[edge]:
                raise MalformedError(
                    f"the shape and the size of {edge.name} disagree in its header"
                )
            found.append(edge)
        return found

    texts = {key: macros.word(macro, r'"(.*)"') for key, macro in _TEXTS.items()}
    texts["date"] = "".join(re.findall(r"@date[ \t]+(.*?)\s*(?:\*/|\n)", header)[:1])
    states = macros.sizes("STATE")
    return Description(
        inputs=edges("IN", "input"),
        outputs=edges("OUT", "output"),
        rooms=rooms,
        arenas=macros.sizes("ACTIVATION"),
        states=states,
        is_stateful=bool(states),
        nodes=macros.optional("NODES_NUM"),
        macs=macros.optional("MACC_NUM"),
        parameter_bytes=macros.optional("WEIGHTS_SIZE_BYTES"),
        texts={key: text for key, text in texts.items() if text},
    )


def _edge(macros: _Macros, key: str, default_name: str) -> Edge:
    name = macros.word(f"{key}_NAME", r'"(.+)"') or default_name
    kind = macros.word(f"{key}_FORMAT", r"STAI_FORMAT_(\w+)")
    if kind not in _TYPES:
        raise MalformedError(f"{name} has the format {kind or 'of no name'}, unlike any array")
    scales = np.array(macros.numbers(f"{key}_SCALE", f"{key}_SCALES"), np.float32).tolist()
    zero_points = macros.numbers(f"{key}_ZERO_POINT", f"{key}_OFFSETS") or [0] * len(scales)
    if len(scales) > 1 or len(zero_points) != len(scales):
        raise MalformedError(f"{name} does not have one scale and one zero point")
    return Edge(
        name=name,
        type=_TYPES[kind],
        shape=tuple(map(int, macros.numbers(f"{key}_SHAPE"))),
        scales=tuple(scales),
        zero_points=tuple(map(int, zero_points)),
    )
