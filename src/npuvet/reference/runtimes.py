"""The formats' reference runtimes, for ops that npuvet's own arithmetic does not have."""

from __future__ import annotations

from collections.abc import Sequence

from npuvet.errors import NpuvetError
from npuvet.formats.content import Content
from npuvet.link.device import Connection, Device
from npuvet.link.execution import execute
from npuvet.link.spec import TargetSpec
from npuvet.outcome import Ending
from npuvet.reference.answer import NoReferenceError, RejectedError
from npuvet.tensor import Array

_TIMEOUT = 600  # they are slow, and not what is being tested


class ReferenceRuntimes:
    """Starts each runtime when it is first needed, always on the host."""

    def __init__(self) -> None:
        self._devices: dict[str, Device | None] = {}

    def run(
        self,
        names: Sequence[str],
        content: Content,
        runs: Sequence[Sequence[Array]],
        stateful: bool,
    ) -> tuple[list[Sequence[Array]], str]:
        """The outputs of each run, from the first of these runtimes that can give them, and its
        name. Raises NoReferenceError."""
        reasons, error = [], NoReferenceError
        for name in names:
            if device := self._device(name):
                outcome = execute(device, content, runs, stateful=stateful)
                if outcome.runs:
                    return outcome.runs, name
                reasons.append(f"{name} failed: {outcome.message[:300]}")
                error = RejectedError if outcome.ending in (Ending.ERROR, Ending.CRASH) else error
        raise error("; ".join(reasons) or "no reference runtime starts")

    def close(self) -> None:
        for device in filter(None, self._devices.values()):
            device.close()
        self._devices.clear()

    def _device(self, name: str) -> Device | None:
        if name not in self._devices:
            device = self._devices[name] = Device(
                Connection(TargetSpec.parse(name), timeout=_TIMEOUT)
            )
            try:
                device.start()
            except NpuvetError:
                self._devices[name] = None
        return self._devices[name]
