"""Workers that keep running their models, in any number of agents, as the host sees them."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from npuvet.device import wire
from npuvet.device.load.answers import Leeway
from npuvet.errors import NpuvetError
from npuvet.link import replies
from npuvet.link.agent import Agent, AgentLostError
from npuvet.link.device import Connection, Device, Environment, LinkLostError, Submitted
from npuvet.link.replies import Found, State, Vitals
from npuvet.outcome import Ending, Outcome
from npuvet.tensor import Array

Arrays = Sequence[Array]

_STAGE = "under load"
_STEPS = 3  # of one run, each of which may take the timeout: closing, loading and running


@dataclass(frozen=True, kw_only=True)
class Poll:
    """What one agent tells in a poll."""

    seconds: float
    """Since `go`, or from then until its last worker stopped."""
    workers: Sequence[State]
    mismatches: Sequence[tuple[Found, Arrays]]
    """Each with its outputs, if it is among those that are kept."""
    vitals: Vitals


class WorkersLostError(Exception):
    """The agent of these workers crashed or hung."""

    def __init__(self, workers: Collection[int], cause: AgentLostError) -> None:
        super().__init__(str(cause))
        self.workers, self.ending, self.log = workers, cause.ending, cause.log


@dataclass
class _Worker:
    device: Device
    cycle: Collection[int] = ()
    runs: int = 0
    last_run: float = math.inf


@dataclass
class _Round:
    """From one `go` on."""

    end: float = math.inf
    advanced: float = field(default_factory=time.monotonic)
    """When a worker was last seen to have made a run."""


class LoadClient:
    """The workers on one board. They share an agent, as threads, unless their target or
    `processes` says otherwise. A lost link raises LinkLostError, and then all are gone."""

    def __init__(self, *, processes: bool = False, lock: bool = False) -> None:
        self._processes, self._wants_lock = processes, lock
        self._lock_paths: Sequence[str] = ()
        self._devices: list[Device] = []
        self._workers: dict[int, _Worker] = {}
        self._started, self._round = 0, _Round()
        self._cut_off: Device | None = None

    def is_threaded(self, connection: Connection) -> bool:
        return connection.target.kind.threads and not self._processes

    def start(self, connection: Connection) -> Environment:
        """Starts the agent that the next worker of this target gets. Raises NpuvetError."""
        # All workers then load the very same compiled model.
        others = (x.compiler for x in self._devices if x.connection == connection)
        device = Device(connection, next(others, None))
        environment = device.start()
        self._devices.append(device)
        return environment

    def reconnect(self) -> tuple[bool, str]:
        """After a lost link: whether the board had gone down, and what happened in words."""
        self.close()
        device, self._lock_paths = self._cut_off, ()
        if device is None:
            raise LinkLostError("the link was lost before any worker had started.")
        had_gone_down = device.reconnect()
        self._devices.append(device)
        return had_gone_down, device.incidents.pop()

    def start_worker(
        self, connection: Connection, model: Submitted, runs: Sequence[Arrays], *, anew: bool
    ) -> tuple[int, Outcome]:
        """A new worker loads the model and runs these inputs, while no other is running."""
        taken = () if self.is_threaded(connection) else self._by_agent(self._workers)
        free = [x for x in self._devices if x.connection == connection and x not in taken]
        if not free:
            self.start(connection)
        device, number = free[0] if free else self._devices[-1], self._started
        self._started += 1
        with self._watching(device):
            device.submit(model, runs, regardless=True, anew=anew, worker=number)
            outcome = device.collect()
        if device.compiler:  # whose process would only take memory from the load
            device.compiler.close()
        if outcome.ending is Ending.DONE:
            self._workers[number] = _Worker(device, runs=math.ceil(len(runs) / outcome.batch))
        elif not device.agent:
            self._forget(device)
        return number, outcome

    def set_golden(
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
        arrays += [np.asarray(each.room, np.float64) for each in every]
        if sum(x.nbytes for x in arrays) > wire.MOST_BYTES:
            raise NpuvetError("its outputs and their limits pass 2 GiB. Use fewer inputs or steps.")
        limits = [(each.most, each.is_index) for each in every]
        for device, own in self._by_agent(workers).items():
            how: dict[str, Any] = {"inputs": len(answers), "slots": slots, "limits": limits}
            self._request(device, "set_golden", arrays, workers=own, **how)

    def assign(
        self,
        worker: int,
        cycle: Mapping[int, Arrays],
        own: Sequence[int],
        reload: int,
        *,
        times_each: bool,
        is_timed: bool,
    ) -> None:
        """`cycle` has its inputs by their numbers, and `own` are those that no other has.

        With `times_each`, its polls tell the times of each input apart. If it `is_timed`, they tell
        how the machine fared in each round.
        """
        device, self._workers[worker].cycle = self._workers[worker].device, set(cycle)
        if self._wants_lock and not self._lock_paths:
            self._lock_paths = self._request(device, "make_lock").paths
        arrays = [x for inputs in cycle.values() for x in inputs]
        how: dict[str, Any] = {"cycle": list(cycle), "own": own, "reload": reload}
        how |= {"times_each": times_each, "is_timed": is_timed}
        self._request(device, "assign", arrays, worker=worker, paths=self._lock_paths, **how)

    def go(self, quotas: Mapping[int, float], seconds: float, kept: int, past: float = 0) -> None:
        """Each of these workers runs until the time is up, or it has made its number of runs.

        So many of the seconds are `past` already.
        """
        for worker, runs in quotas.items():
            self._workers[worker].last_run = self._workers[worker].runs + runs
        for device, own in self._by_agent(quotas).items():
            pairs = [(worker, quotas[worker]) for worker in own]
            self._request(device, "go", seconds=seconds, quotas=pairs, kept=kept, past=past)
        self._round = _Round(time.monotonic() + seconds - past)

    def poll(self, wait: float) -> Iterator[Poll]:
        """Waits that long unless there is news. This is the watchdog too.

        Raises WorkersLostError after the polls of all agents that have one.
        """
        agents, losses, polls = self._by_agent(self._workers), [], {}
        for device in agents:
            _agent(device).ask("poll", wait=wait)
        for device, own in agents.items():
            try:
                with self._watching(device):
                    polls[device] = self._poll(device, own, wait)
                yield polls[device]
            except WorkersLostError as lost:
                losses.append(lost)
        for device, poll in polls.items():
            try:
                self._require_progress(device, poll)
            except WorkersLostError as lost:
                losses.append(lost)
        if losses:
            raise losses[0]

    def halt(self) -> None:
        """Each worker stops after the run that it is in."""
        for device in self._by_agent(self._workers):
            self._request(device, "halt")
        self._round.end = min(self._round.end, time.monotonic())

    def close_sessions(self) -> None:
        """Closes each session, which a driver can fail at too."""
        for number, worker in list(self._workers.items()):
            self._request(
                worker.device, "remove_worker", stage="while closing the model", worker=number
            )
            del self._workers[number]

    def take_log(self, worker: int) -> str:
        return self._workers[worker].device.take_log() if worker in self._workers else ""

    def close(self) -> None:
        while self._devices:
            self._devices.pop().close()
        self._workers.clear()

    def _poll(self, device: Device, own: Sequence[int], wait: float) -> Poll:
        agent = _agent(device)
        # A runtime that holds the GIL may cost one run before the wait, and one after.
        reply, arrays = agent.hear(_STAGE, wait + device.connection.timeout, wire.MOST_BYTES)
        polled = agent.read(replies.Polled, reply, _STAGE)
        states = [state for state in polled.workers if state.number in own]
        if (
            len({state.number for state in states}) != len(own)
            or any(x.runs > self._workers[x.number].last_run for x in states)
            or any(x.worker not in own for x in polled.mismatches)
            or any(x.input not in self._workers[x.worker].cycle for x in polled.mismatches)
            or any(n not in self._workers[x.number].cycle for x in states for n, _, _ in x.each)
            or sum(x.arrays for x in polled.mismatches) != len(arrays)
        ):
            raise agent.garbled(wire.GarbledError("a poll did not fit its workers"), _STAGE)
        for state in states:
            if state.runs > (worker := self._workers[state.number]).runs:
                worker.runs, self._round.advanced = state.runs, time.monotonic()
        outputs = iter(arrays)
        mismatches = [(x, [next(outputs) for _ in range(x.arrays)]) for x in polled.mismatches]
        return Poll(
            seconds=polled.seconds, workers=states, mismatches=mismatches, vitals=polled.vitals
        )

    def _require_progress(self, device: Device, poll: Poll) -> None:
        """An agent's own word comes first. The host's clock catches one that is broken."""
        timeout, now, current = device.connection.timeout, time.monotonic(), self._round
        stuck = max(poll.workers, key=lambda state: (state.busy, state.is_running))
        patience = _STEPS * timeout + 1
        is_late = now > min(
            current.advanced + patience, current.end + patience * len(self._workers)
        )
        if stuck.busy > timeout or (stuck.is_running and is_late):
            try:
                with self._watching(device):
                    message = f"no answer in {timeout:g} s {stuck.stage[:80]}"
                    raise _agent(device).lose(Ending.TIMEOUT, message)
            except WorkersLostError as lost:
                lost.workers = [stuck.number]
                raise

    def _request(
        self, device: Device, action: str, arrays: Arrays = (), stage: str = _STAGE, **how: Any
    ) -> replies.Done:
        with self._watching(device):
            (agent := _agent(device)).ask(action, arrays, **how)
            return agent.read(replies.Done, agent.hear(stage)[0], stage)

    @contextlib.contextmanager
    def _watching(self, device: Device) -> Iterator[None]:
        try:
            yield
        except AgentLostError as error:
            raise WorkersLostError(self._forget(device), error) from None
        except LinkLostError:
            self._forget(device)
            self._cut_off = device
            raise

    def _forget(self, device: Device) -> list[int]:
        lost = self._by_agent(self._workers).get(device, [])
        for worker in lost:
            del self._workers[worker]
        self._devices.remove(device)
        device.agent = None
        device.close()
        return lost

    def _by_agent(self, workers: Collection[int]) -> dict[Device, list[int]]:
        agents: dict[Device, list[int]] = {}
        for worker in workers:
            agents.setdefault(self._workers[worker].device, []).append(worker)
        return agents


def _agent(device: Device) -> Agent:
    assert device.agent is not None
    return device.agent
