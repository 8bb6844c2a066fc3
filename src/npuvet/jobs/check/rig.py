"""A started device, with all that a check needs beside it."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from npuvet.jobs.check.answer import Rigour
from npuvet.jobs.check.oracle import Oracle
from npuvet.jobs.examiner import settled
from npuvet.jobs.standard import Standard
from npuvet.jobs.watch import Triable, Watch
from npuvet.judge.expectations import Expectations
from npuvet.judge.verdict import Result
from npuvet.link.device import Connection, Device, Environment
from npuvet.link.spec import TargetSpec


@dataclass(frozen=True)
class Rig:
    target: TargetSpec
    device: Device
    environment: Environment
    standard: Standard
    expectations: Expectations
    watch: Watch
    oracle: Oracle

    @classmethod
    def start(
        cls,
        connection: Connection,
        standard: Standard,
        expectations: Expectations,
        stack: contextlib.ExitStack,
    ) -> Rig:
        device = stack.enter_context(contextlib.closing(Device(connection)))
        oracle = stack.enter_context(contextlib.closing(Oracle()))
        target, watch = connection.target, Watch(device, standard)
        return cls(target, device, device.start(), standard, expectations, watch, oracle)

    def rigour(self, noisy_runs: int) -> Rigour:
        return Rigour(self.standard.arithmetic, self.standard.tolerance, noisy_runs)

    def settled(self, trial: Triable) -> Result:
        return settled(trial, self.watch.attempt, self.expectations)
