"""A target as the host sees it: give it a model and inputs, and learn what became of them."""

from __future__ import annotations

import contextlib
import enum
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from npuvet.device import wire
from npuvet.errors import NpuvetError
from npuvet.link import simulator
from npuvet.link.process import AgentDiedError, AgentProcess
from npuvet.link.spec import TargetSpec
from npuvet.tensor import Array

# Importing a runtime on a slow board takes long, however quick the user expects a model to be.
_LEAST_START_SECONDS = 30
_CLOSE_SECONDS = 2


@dataclass(frozen=True)
class Connection:
    """Which target, under which Python, and how long one load or one inference may take."""

    target: TargetSpec
    python: str | None = None
    timeout: float = 60

    def __post_init__(self) -> None:
        if not self.timeout > 0:
            raise NpuvetError("a timeout must be above 0 seconds.")


@dataclass(frozen=True)
class Environment:
    versions: dict[str, str]
    hardware: dict[str, str]


class Ending(enum.Enum):
    DONE = "done"
    REFUSED = "refused"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"


@dataclass
class Outcome:
    """What a device did with a model. `runs` has the outputs of each run that was made."""

    ending: Ending = Ending.DONE
    message: str = ""
    on_device: Sequence[str] = ()
    fallen_back: Sequence[str] = ()
    runs: list[Sequence[Array]] = field(default_factory=list)
    log: str = ""
    batch: int = 1
    """How many inputs the hardware takes at once."""
    seconds: Sequence[float] = ()
    """What the load took, and the first run."""
    is_poisoned: bool = False
    counters: Mapping[str, float] = field(default_factory=dict)
    """What the device itself measured of the last run."""


class AgentLostError(Exception):
    """An agent crashed or hung, and is gone."""

    def __init__(self, ending: Ending, message: str, log: str) -> None:
        super().__init__(message)
        self.ending, self.log = ending, log


class Device:
    """Starts an agent when one is needed, and so again after a crash or a hang."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._agent: AgentProcess | None = None
        self._runs, self._regardless = 0, False

    @property
    def is_started(self) -> bool:
        return self._agent is not None

    def start(self, *, only_probe: bool = False) -> Environment:
        """Raises NpuvetError if the target cannot start."""
        self.close()
        target, python = self._connection.target, self._connection.python or sys.executable
        timeout = max(self._connection.timeout, _LEAST_START_SECONDS)
        agent = AgentProcess(python, timeout, simulator.variables(target))
        stage = f"{python} (an agent needs Python 3.8 or later, with NumPy)"
        try:
            agent.receive(timeout)
            stage = "its runtime"
            options = None if only_probe else dict(target.options)
            agent.send({"do": "open", "target": target.name, "options": options}, (), timeout)
            reply, _ = agent.receive(timeout)
            if reply["event"] == "opened":
                agent.take_log()
                self._agent = agent
                return Environment(reply["versions"], reply["hardware"])
            problem = reply["message"]
        except AgentDiedError as error:
            problem = f"{stage} {error}"
        except TimeoutError:
            problem = f"{stage} gave no answer in {timeout:g} s"
        agent.stop()
        lines = agent.take_log().strip().splitlines()
        if lines and lines[0].startswith("Traceback"):
            del lines[:-1]
        said = "".join(f"\n  | {line}" for line in lines[-10:])
        raise NpuvetError(f"{target.name} cannot start: {problem}.{said}")

    def submit(
        self,
        model: bytes,
        runs: Sequence[Sequence[Array]],
        *,
        regardless: bool = False,
        anew: bool = False,
        worker: int | None = None,
    ) -> None:
        """Set the device to work, so that the host can compute the reference meanwhile.

        With `regardless`, the model is run even if all of it falls back. With `anew`, it is loaded
        for each run. A `worker` of that number is hired for it, and keeps the model loaded.
        """
        if self._agent is None:
            self.start()
        self._runs, self._regardless = len(runs), regardless
        arrays = [np.frombuffer(model, np.uint8), *(x for inputs in runs for x in inputs)]
        self.ask("trial", arrays, runs=len(runs), regardless=regardless, anew=anew, worker=worker)

    def collect(self) -> Outcome:
        """Wait for the end of what was submitted."""
        outcome, stage, runs = Outcome(), "while loading the model", 0
        try:
            reply, arrays = self.hear(stage)
            if reply["event"] == "loaded":
                outcome.on_device, outcome.fallen_back = reply["on_device"], reply["fallen_back"]
                runs = self._runs if outcome.on_device or self._regardless else 0
                outcome.batch = reply["batch"]
                beats = math.ceil(runs / outcome.batch)
                for run in range(beats + 1):
                    stage = f"in run {run + 1}" if run < beats else "while closing the model"
                    reply, arrays = self.hear(stage)
                    if reply:  # and not the beat that ends a run
                        break
        except AgentLostError as lost:
            return replace(outcome, ending=lost.ending, message=str(lost), log=lost.log)
        outcome.ending, outcome.log = Ending(reply["event"]), self.take_log()
        outcome.message = f"{stage}: {' '.join(reply['message'].split())}"
        outcome.seconds, outcome.is_poisoned = reply["seconds"], reply["is_poisoned"]
        if outcome.ending is Ending.DONE:
            outcome.counters = reply["counters"]
            outcome.runs = wire.grouped(arrays, runs)
        return outcome

    def ask(self, action: str, arrays: Sequence[Array] = (), **fields: Any) -> None:
        assert self._agent is not None
        with contextlib.suppress(AgentDiedError, TimeoutError):  # `hear` will meet the same
            self._agent.send({"do": action, **fields}, arrays, self._connection.timeout)

    def hear(self, stage: str, wait: float = 0) -> tuple[dict[str, Any], list[Array]]:
        """The next reply, which may take `wait` seconds more than the timeout.

        Raises AgentLostError, whose message ends in the `stage`.
        """
        agent, timeout = self._agent, self._connection.timeout
        assert agent is not None
        try:
            return agent.receive(timeout + wait)
        except AgentDiedError as error:
            raise self.lose(Ending.CRASH, f"{error} {stage}") from None
        except TimeoutError:
            raise self.lose(Ending.TIMEOUT, f"no answer in {timeout:g} s {stage}") from None

    def lose(self, ending: Ending, message: str) -> AgentLostError:
        """Kills the agent. The error says what its last words mean, if the target knows."""
        agent, self._agent = self._agent, None
        assert agent is not None
        agent.stop()
        log = agent.take_log()
        if ending is Ending.CRASH and (cause := self._connection.target.kind.cause(log)):
            if cause.is_refusal:
                return AgentLostError(Ending.REFUSED, f"by aborting: {cause.message}", log)
            message += f": {cause.message}"
        return AgentLostError(ending, message, log)

    def take_log(self) -> str:
        return self._agent.take_log() if self._agent else ""

    def close(self) -> None:
        if self._agent is not None:
            self._agent.stop(_CLOSE_SECONDS)
            self._agent = None
