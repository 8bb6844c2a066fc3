"""A target as the host sees it: give it a model and inputs, and learn what became of them."""

from __future__ import annotations

import contextlib
import enum
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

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

    def explain(self, target: TargetSpec) -> None:
        """Says what the log of a crash means, if the target knows."""
        if self.ending is Ending.CRASH and (cause := target.kind.cause(self.log)):
            self.ending = Ending.REFUSED if cause.is_refusal else Ending.CRASH
            self.message = f"{'as it ' * cause.is_refusal}{self.message}: {cause.message}"


class Device:
    """Starts an agent when one is needed, and so again after a crash or a hang."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._agent: AgentProcess | None = None
        self._runs, self._regardless = 0, False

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
        self, model: bytes, runs: Sequence[Sequence[Array]], *, regardless: bool = False
    ) -> None:
        """Set the device to work, so that the host can compute the reference meanwhile.

        With `regardless`, the model is run even if all of it falls back.
        """
        if self._agent is None:
            self.start()
        assert self._agent is not None
        self._runs, self._regardless = len(runs), regardless
        request = {"do": "trial", "runs": len(runs), "regardless": regardless}
        arrays = [np.frombuffer(model, np.uint8), *(x for inputs in runs for x in inputs)]
        with contextlib.suppress(AgentDiedError, TimeoutError):  # `collect` will meet the same
            self._agent.send(request, arrays, self._connection.timeout)

    def collect(self) -> Outcome:
        """Wait for the end of what was submitted."""
        agent, timeout = self._agent, self._connection.timeout
        assert agent is not None
        outcome, stage, runs = Outcome(), "while loading the model", 0
        try:
            reply, arrays = agent.receive(timeout)
            if reply["event"] == "loaded":
                outcome.on_device, outcome.fallen_back = reply["on_device"], reply["fallen_back"]
                runs = self._runs if outcome.on_device or self._regardless else 0
                outcome.batch = reply["batch"]
                beats = math.ceil(runs / outcome.batch)
                for run in range(beats + 1):
                    stage = f"in run {run + 1}" if run < beats else "while closing the model"
                    reply, arrays = agent.receive(timeout)
                    if reply:  # and not the beat that ends a run
                        break
            outcome.ending = Ending(reply["event"])
            outcome.message = f"{stage}: {' '.join(reply['message'].split())}"
            if outcome.ending is Ending.DONE and runs:
                count = len(arrays) // runs
                outcome.runs = [arrays[n * count : (n + 1) * count] for n in range(runs)]
        except AgentDiedError as error:
            outcome.ending, outcome.message = Ending.CRASH, f"{error} {stage}"
        except TimeoutError:
            outcome.ending, outcome.message = Ending.TIMEOUT, f"no answer in {timeout:g} s {stage}"
        if outcome.ending in (Ending.CRASH, Ending.TIMEOUT):
            agent.stop()
            self._agent = None
        outcome.log = agent.take_log()
        outcome.explain(self._connection.target)
        return outcome

    def close(self) -> None:
        if self._agent is not None:
            self._agent.stop(_CLOSE_SECONDS)
            self._agent = None
