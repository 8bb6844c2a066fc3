"""A network in C, built for the machine that the agent runs on."""

from __future__ import annotations

from typing import Sequence

from ..c import endings
from ..c.bundle import Bundle
from ..c.session import Network
from ..c.target import GENERATOR_OPTIONS, CTarget
from ..target import Cause, Session


class CHost(CTarget):
    name = "c"
    summary = "a network in C, built with this machine's compiler"
    optional = ("entry", "name", "cc", "cflags", "skip", "sanitize", *GENERATOR_OPTIONS)

    @classmethod
    def cause(cls, log: str) -> Cause | None:
        return endings.cause(log)

    def load(self, model: bytes) -> Session:
        return _Process(Bundle.unpacked(model), lambda *words: list(map(str, words)))


class _Process(Network):
    _milliseconds: float | None = None

    def timed(self, clocks: Sequence[int]) -> None:
        seconds, nanoseconds, end_seconds, end_nanoseconds = clocks
        self._milliseconds = (end_seconds - seconds) * 1e3 + (end_nanoseconds - nanoseconds) / 1e6

    def counters(self) -> dict[str, float]:
        return {} if self._milliseconds is None else {"device_ms": self._milliseconds}
