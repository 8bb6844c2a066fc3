"""A started device, with all that a check needs beside it."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from npuvet.judge.expectations import Expectations
from npuvet.judge.verdict import Result
from npuvet.link.device import Connection, Device, Environment
from npuvet.link.spec import TargetSpec
from npuvet.reference.runtimes import Oracle
from npuvet.runner.config import Standard
from npuvet.runner.health_check import Triable, Watch
from npuvet.runner.runner import settled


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

    def settled(self, trial: Triable) -> Result:
        return settled(trial, self.watch.attempt, self.expectations)
