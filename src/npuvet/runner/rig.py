"""A started device, with all that a check needs beside it."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from npuvet.judge.expectations import Expectations
from npuvet.judge.verdict import Result
from npuvet.link.device import Connection, Device, Environment
from npuvet.link.spec import TargetSpec
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.runner.config import RunConfig
from npuvet.runner.health_check import HealthCheck
from npuvet.runner.runner import settled
from npuvet.runner.trial import Trial


@dataclass(frozen=True)
class Rig:
    target: TargetSpec
    device: Device
    environment: Environment
    config: RunConfig
    expectations: Expectations
    health: HealthCheck
    runtimes: ReferenceRuntimes

    @classmethod
    def start(
        cls,
        connection: Connection,
        config: RunConfig,
        expectations: Expectations,
        stack: contextlib.ExitStack,
    ) -> Rig:
        device = stack.enter_context(contextlib.closing(Device(connection)))
        runtimes = stack.enter_context(contextlib.closing(ReferenceRuntimes()))
        target, health = connection.target, HealthCheck(device, config)
        return cls(target, device, device.start(), config, expectations, health, runtimes)

    def settled(self, trial: Trial) -> Result:
        return settled(trial, self.health.attempt, self.expectations)
