"""Keeps one device open, and takes cases and models to their final verdicts on it."""

import contextlib
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

from npuvet.formats.model import InexpressibleError
from npuvet.judge.expectations import Expectations
from npuvet.judge.verdict import Result, skipped
from npuvet.link.device import Device
from npuvet.outcome import Reason
from npuvet.runner.config import RunConfig
from npuvet.runner.diagnoser import Diagnoser
from npuvet.runner.health_check import HealthCheck
from npuvet.runner.packer import Packer
from npuvet.runner.trial import CaseTrial, Trial, named, trial_of
from npuvet.suites.case import Case
from npuvet.suites.catalog import find_case

_GROUP_VALUES = 1 << 20  # a group ends with the case that passes this, which bounds its memory
_SMALL_VALUES = 1 << 16  # a larger case's reference is better computed while the device works


class Runner(contextlib.AbstractContextManager["Runner"]):
    """`open_runner` makes one. Only `run`, `close` and use in a `with` statement are public."""

    def __init__(
        self,
        device: Device,
        config: RunConfig,
        expectations: Expectations | None = None,
        canary: str | None = None,
    ) -> None:
        """Starts the device, unless that has been done. Raises NpuvetError if it cannot."""
        self.device, self.target, self.config = device, device.connection.target, config
        self.expectations = expectations or Expectations()
        self._health, self._diagnoser = HealthCheck(device, config, canary), Diagnoser()
        self.environment = device.environment if device.agent else device.start()
        self._packer = Packer(self) if self.target.compiles or config.pack > 1 else None

    def run(self, case: str) -> Result:
        """The result that `npuvet ops` gives the case of this id.

        Raises NpuvetError for a bad id or a lost board, and DeviceError once the device is dead.
        """
        return next(self.run_all([find_case(case)]))

    def run_all(self, cases: Sequence[Case]) -> Iterator[Result]:
        """Each case's result, as soon as the device has given it. A `Packer` says in what order."""
        waiting = deque(cases)
        while waiting:
            group = self.prepare(waiting)
            yield from self._packer.results(group) if self._packer else map(self.conclude, group)

    def prepare(self, waiting: deque[Case]) -> list[CaseTrial | Result]:
        """Take some cases and prepare their trials, or the results of those that are skipped.

        Each step is done for all of them before the next. A small case's time goes to fetching
        code, and this way a step's code stays in the processor's caches.
        """
        group: list[CaseTrial | Result] = []
        small, values = [], 0
        while waiting and values < _GROUP_VALUES * min(self.config.pack, 4):
            case = waiting.popleft()
            if excluded := self.config.exclusion(case):
                group.append(skipped(named(case), Reason.NO_MODEL, excluded))
            elif listed := self.expectations.skipped(named(case)):
                group.append(listed)
            else:
                group.append(trial := trial_of(case, self.config))
                values += trial.built.size
                if trial.built.size <= _SMALL_VALUES:
                    small.append(trial)
        written = []
        for trial in small:
            with contextlib.suppress(InexpressibleError):  # its attempt will say so
                _ = trial.model
                written.append(trial)
        for trial in written:
            trial.prepare()
        return group

    def conclude(self, prepared: CaseTrial | Result) -> Result:
        """A prepared case's final result, with its diagnosis."""
        if isinstance(prepared, Result):
            return prepared
        result = self.settle(prepared)
        prepared.require_sound_spec()
        return self.explained(prepared, result)

    def explained(self, trial: CaseTrial, result: Result) -> Result:
        return self._diagnoser.annotated(trial, result)

    def settle(self, trial: Trial) -> Result:
        """Holds it to the baseline, and tries it again if the first result is a surprise."""
        expectations, first = self.expectations, self.attempt(trial)
        if not expectations.needs_second_try(first) or first.reason is Reason.BOARD_DOWN:
            return expectations.settle(first)
        second = self.attempt(trial)
        incidents = (*first.incidents, *second.incidents)
        return replace(expectations.settle(first, second), incidents=incidents)

    def attempt(self, trial: Trial) -> Result:
        """One try, with its board and what has befallen that since the last result.

        Raises DeviceLostError or LinkLostError in place of a result that it is not to blame for.
        """
        result, device = self._health.attempt(trial), self.device
        incidents, device.incidents = tuple(device.incidents), []
        board = device.connection.site.board
        return replace(result, board=board, incidents=incidents) if board or incidents else result

    def close(self) -> None:
        """Ends the runtime's process. The next case would start a fresh one."""
        self.device.close()

    def __exit__(self, *_: object) -> None:
        self.close()
