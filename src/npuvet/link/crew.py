"""Workers that keep running their models, in any number of agents, as the host sees them."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from npuvet.device.load.answers import Leeway
from npuvet.link.device import AgentLostError, Connection, Device, Ending, Environment, Outcome
from npuvet.tensor import Array

Arrays = Sequence[Array]


@dataclass(frozen=True, kw_only=True)
class State:
    """Of one worker. Counts are since it was hired, and `bins` since the last poll."""

    number: int
    is_running: bool
    runs: int
    busy: float
    """How long it has been inside the runtime, if it is there."""
    stage: str
    error: str
    kinds: Mapping[str, int]
    bins: Sequence[tuple[int, int]]
    counters: Mapping[str, float]


@dataclass(frozen=True, kw_only=True)
class Pulse:
    """What one agent tells in a poll."""

    seconds: float
    """Since `go`, or from then until its last worker stopped."""
    workers: Sequence[State]
    mismatches: Sequence[tuple[dict[str, Any], Arrays]]
    """Each with its outputs, if it is among those that are kept."""
    vitals: Mapping[str, Any]


class WorkersLostError(Exception):
    """The agent of these workers crashed or hung."""

    def __init__(self, workers: Collection[int], cause: AgentLostError) -> None:
        super().__init__(str(cause))
        self.workers, self.ending, self.log = workers, cause.ending, cause.log


class Crew:
    """Workers share an agent, as threads, unless their target or `processes` says otherwise."""

    def __init__(self, *, processes: bool = False, lock: bool = False) -> None:
        self._processes, self._wants_lock = processes, lock
        self._lock_paths: Sequence[str] = ()
        self._agents: dict[Device, Connection] = {}
        self._workers: dict[int, Device] = {}
        self._hired = 0

    def is_threaded(self, connection: Connection) -> bool:
        return connection.target.kind.threads and not self._processes

    def start(self, connection: Connection) -> Environment:
        """Starts the agent that the next worker of this target gets. Raises NpuvetError."""
        self._agents[device := Device(connection)] = connection
        try:
            return device.start()
        except BaseException:
            del self._agents[device]
            raise

    def hire(
        self, connection: Connection, model: bytes, runs: Sequence[Arrays], *, anew: bool
    ) -> tuple[int, Outcome]:
        """A new worker loads the model and runs these inputs, while no other is running."""
        taken = () if self.is_threaded(connection) else self._workers.values()
        free = [x for x, its in self._agents.items() if its == connection and x not in taken]
        if not free:
            self.start(connection)
        device, number = free[0] if free else list(self._agents)[-1], self._hired
        self._hired += 1
        device.submit(model, runs, regardless=True, anew=anew, worker=number)
        outcome = device.collect()
        if outcome.ending is Ending.DONE:
            self._workers[number] = device
        elif not device.is_started:
            self._forget(device)
        return number, outcome

    def teach(
        self,
        workers: Sequence[int],
        answers: Sequence[Arrays],
        slots: int,
        leeways: Sequence[Sequence[Leeway]],
    ) -> None:
        """What the inputs of these workers, which are one model's, must give."""
        every = [leeway for each in leeways for leeway in each]
        arrays = [x for outputs in answers for x in outputs]
        arrays += [*(each.low for each in every), *(each.high for each in every)]
        limits = [(each.most, each.is_index) for each in every]
        for device, own in self._by_agent(workers).items():
            self._request(
                device,
                "learn",
                arrays,
                workers=own,
                inputs=len(answers),
                slots=slots,
                limits=limits,
            )

    def assign(
        self, worker: int, cycle: Mapping[int, Arrays], own: Sequence[int], reload: int
    ) -> None:
        """`cycle` has its inputs by their numbers, and `own` are those that no other has."""
        device = self._workers[worker]
        if self._wants_lock and not self._lock_paths:
            self._lock_paths = self._request(device, "make_lock")["paths"]
        arrays = [x for inputs in cycle.values() for x in inputs]
        how: dict[str, Any] = {"cycle": list(cycle), "own": own, "reload": reload}
        self._request(device, "assign", arrays, worker=worker, paths=self._lock_paths, **how)

    def go(self, quotas: Mapping[int, float], seconds: float, kept: int) -> None:
        """Each of these workers runs until the time is up, or it has made its number of runs."""
        for device, own in self._by_agent(quotas).items():
            pairs = [(worker, quotas[worker]) for worker in own]
            self._request(device, "go", seconds=seconds, quotas=pairs, kept=kept)

    def poll(self, wait: float) -> Iterator[Pulse]:
        """Waits that long unless there is news. This is the watchdog too.

        Raises WorkersLostError after the pulses of all agents that have one.
        """
        agents, losses = self._by_agent(self._workers), []
        for device in agents:
            device.ask("poll", wait=wait)
        for device in agents:
            try:
                with self._watching(device):
                    # A runtime that holds the GIL may cost one run before the wait, and one after.
                    reply, arrays = device.hear("under load", wait + self._agents[device].timeout)
                    yield (pulse := _pulse(reply, arrays))
                    self._require_progress(device, pulse)
            except WorkersLostError as lost:
                losses.append(lost)
        if losses:
            raise losses[0]

    def halt(self) -> None:
        """Each worker stops after the run that it is in."""
        for device in self._by_agent(self._workers):
            self._request(device, "halt")

    def dismiss(self) -> None:
        """Closes each session, which a driver can fail at too."""
        for worker, device in list(self._workers.items()):
            self._request(device, "dismiss", stage="while closing the model", worker=worker)
            del self._workers[worker]

    def take_log(self, worker: int) -> str:
        return self._workers[worker].take_log() if worker in self._workers else ""

    def close(self) -> None:
        while self._agents:
            self._agents.popitem()[0].close()
        self._workers.clear()

    def _require_progress(self, device: Device, pulse: Pulse) -> None:
        timeout = self._agents[device].timeout
        if (stuck := max(pulse.workers, key=lambda state: state.busy)).busy > timeout:
            self._forget(device)
            cause = device.lose(Ending.TIMEOUT, f"no answer in {timeout:g} s {stuck.stage}")
            raise WorkersLostError([stuck.number], cause)

    def _request(
        self,
        device: Device,
        action: str,
        arrays: Arrays = (),
        stage: str = "under load",
        **how: Any,
    ) -> dict[str, Any]:
        with self._watching(device):
            device.ask(action, arrays, **how)
            return device.hear(stage)[0]

    @contextlib.contextmanager
    def _watching(self, device: Device) -> Iterator[None]:
        try:
            yield
        except AgentLostError as error:
            raise WorkersLostError(self._forget(device), error) from None

    def _forget(self, device: Device) -> list[int]:
        lost = self._by_agent(self._workers).get(device, [])
        for worker in lost:
            del self._workers[worker]
        del self._agents[device]
        return lost

    def _by_agent(self, workers: Collection[int]) -> dict[Device, list[int]]:
        agents: dict[Device, list[int]] = {}
        for worker in workers:
            agents.setdefault(self._workers[worker], []).append(worker)
        return agents


def _pulse(reply: Mapping[str, Any], arrays: list[Array]) -> Pulse:
    outputs = iter(arrays)
    return Pulse(
        seconds=reply["seconds"],
        workers=[State(**state) for state in reply["workers"]],
        mismatches=[
            (found, [next(outputs) for _ in range(found.pop("arrays"))])
            for found in reply["mismatches"]
        ],
        vitals=reply["vitals"],
    )
