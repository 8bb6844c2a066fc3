"""The loop that loads and runs models for the host, in a process that is allowed to die."""

from __future__ import annotations

import os
import platform
from typing import Any, Sequence

import numpy as np

from . import batches, wire
from .target import RefusedError, Session, Target, UnavailableError
from .targets import TARGETS


def serve(requests: int, replies: int) -> None:
    _Agent(requests, replies).serve()


class _Agent:
    """Answers `open`, `trial` and `close`. Each reply says what it is under `event`."""

    def __init__(self, requests: int, replies: int) -> None:
        self._requests = os.fdopen(requests, "rb")
        self._replies = os.fdopen(replies, "wb")
        self._target: Target | None = None

    def serve(self) -> None:
        self._reply("ready")
        while True:
            request, arrays = wire.decode(self._fill)
            if request["do"] == "close":
                self._target = None
                return
            if request["do"] == "trial":
                self._trial(request["runs"], request["regardless"], arrays)
            else:
                self._open(request["target"], request.get("options"))

    def _open(self, name: str, options: dict[str, str] | None) -> None:
        """With no options, only look for the runtime."""
        try:
            versions = TARGETS[name].versions()
            if options is not None:
                self._target = TARGETS[name](options)
                versions.update(self._target.driver())
        except UnavailableError as error:
            self._reply("unavailable", message=str(error))
            return
        versions.update(python=platform.python_version(), numpy=np.__version__)
        self._reply("opened", versions=versions, hardware=_hardware())

    def _trial(self, runs: int, regardless: bool, arrays: list[Any]) -> None:
        """Load a model, run it on each set of inputs and close it.

        A model of which the device took nothing is run only `regardless`.

        Each step is reported as it ends, a run by a mere beat, so that the host can time it.
        Outputs come last, when the host is ready for them, since a full pipe would hold up the
        next run.
        """
        assert self._target is not None
        model, count = arrays.pop(0).tobytes(), len(arrays) // max(runs, 1)
        outputs: list[Any] = []
        session: Session | None = None
        try:
            session = self._target.load(model)
            placement = session.placement()
            self._reply("loaded", **vars(placement), batch=session.batch)
            runs = runs if placement.on_device or regardless else 0
            samples = [arrays[run * count : (run + 1) * count] for run in range(runs)]
            answers = []
            for run, inputs in enumerate(batches.joined(samples, session.batch), 1):
                session.poison(run)
                answers.append(session.run(inputs))
                self._send([wire.BEAT])
            outputs = [x for slot in batches.parted(answers, session.batch)[:runs] for x in slot]
            ending, message = "done", ""
        except RefusedError as error:
            ending, message = "refused", str(error)
        except Exception as error:
            ending, message = "error", str(error) or type(error).__name__
        if session:
            session.close()
        self._reply(ending, outputs, message=message)

    def _fill(self, buffer: memoryview) -> None:
        if self._requests.readinto(buffer) < len(buffer):
            raise SystemExit

    def _reply(self, event: str, arrays: Sequence[Any] = (), **fields: Any) -> None:
        self._send(wire.encode({"event": event, **fields}, arrays))

    def _send(self, pieces: Sequence[Any]) -> None:
        self._replies.writelines(pieces)
        self._replies.flush()


def _hardware() -> dict[str, str]:
    facts = {"system": f"{platform.system()} {platform.release()}", "machine": platform.machine()}
    if os.path.exists("/proc/cpuinfo"):
        with open("/proc/cpuinfo", errors="replace") as lines:
            for key, _, value in (line.partition(":") for line in lines):
                if key.strip() in ("model name", "Model", "Hardware"):
                    return {**facts, "processor": value.strip()}
    return facts
