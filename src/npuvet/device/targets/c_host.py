"""A network in C, built for the machine that the agent runs on."""

from __future__ import annotations

from ..c import endings
from ..c.bundle import Bundle
from ..c.session import Network
from ..target import Cause, Session, Target


class CHost(Target):
    name = "c"
    summary = "a network in C, built with this machine's compiler"
    formats = ("c",)
    resizes = False
    threads = True
    optional = ("entry", "name", "cc", "cflags", "skip", "sanitize")

    def __init__(self, options: dict[str, str]) -> None:
        """The options are all for the host, which builds."""

    @classmethod
    def versions(cls) -> dict[str, str]:
        return {}

    @classmethod
    def cause(cls, log: str) -> Cause | None:
        return endings.cause(log)

    def load(self, model: bytes) -> Session:
        return _Process(Bundle.unpacked(model), lambda *words: list(map(str, words)))


class _Process(Network):
    def counters(self) -> dict[str, float]:
        if not self.clocks:
            return {}
        seconds, nanoseconds, end_seconds, end_nanoseconds = self.clocks
        return {"device_ms": (end_seconds - seconds) * 1e3 + (end_nanoseconds - nanoseconds) / 1e6}
