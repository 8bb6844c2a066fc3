"""Tells a case that a device cannot run from a device that can no longer run anything."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

from npuvet.errors import CompileStageError, DeviceLostError, NpuvetError
from npuvet.judge.verdict import Result, Verdict
from npuvet.link.device import Device, LinkLostError
from npuvet.outcome import Ending
from npuvet.runner.config import RunConfig
from npuvet.runner.trial import Trial, trial_of
from npuvet.suites.catalog import find_case

_BROKEN = (Ending.CRASH, Ending.TIMEOUT, Ending.ERROR)
_RECOVERY_SECONDS = 1  # for a kernel driver to reset its device
_BROKEN_TRIES = 10  # that a device may have before it has run anything: five cases, twice each
_SIMPLEST = (
    "conv2d/uint8/input=1x4x4x4/kernel=1x1/filters=4",
    "depthwise_conv2d/int8/input=1x4x4x4/kernel=3x3",
    "fully_connected/int8/input=1x4/units=4",
    "add/float32/a=1x4x4x4/b=1x4x4x4",
)


class HealthCheck:
    """Whenever a case gives no outputs, asks the device for one that it has run before.

    That goes for a fallback too, since a delegate that has lost its device may just stop taking
    nodes. `canary` is such a case from an earlier part of the run.
    """

    def __init__(self, device: Device, config: RunConfig, canary: str | None = None) -> None:
        self._device, self._config = device, config
        self._canary: Trial | None = trial_of(find_case(canary), config) if canary else None
        self._canary_seconds = math.inf
        self._broken_tries = 0

    def attempt(self, trial: Trial) -> Result:
        """Raises DeviceLostError if the device is dead, and LinkLostError."""
        if not self._config.format.suite:  # no generated case could ask whether it lives
            return trial.attempt(self._device)
        try:
            result = self._try(trial)
        except (LinkLostError, CompileStageError):
            raise
        except NpuvetError:  # its agent would not start again
            self._require_alive([self._canary or trial], trial)
            result = self._try(trial)
        if trial.outcome.runs or trial.outcome.in_compiler or result.verdict is Verdict.SKIP:
            return result
        is_broken, was_dead = trial.outcome.ending in _BROKEN, False
        self._broken_tries += is_broken
        if self._canary:
            was_dead = self._require_alive([self._canary], trial)
        elif self._broken_tries > _BROKEN_TRIES:
            self._broken_tries = 0
            simplest = [trial_of(find_case(name), self._config) for name in _SIMPLEST]
            was_dead = self._require_alive(simplest, trial)
        # A crash or a hang stands, and gets its second try. A fallback would get none.
        return self._try(trial) if was_dead and not is_broken else result

    def _try(self, trial: Trial) -> Result:
        result = trial.attempt(self._device)
        if trial.outcome.runs and result.seconds < self._canary_seconds:
            self._canary, self._canary_seconds = trial, result.seconds
        return result

    def _require_alive(self, canaries: Sequence[Trial], last: Trial) -> bool:
        """Tells whether it was dead, and has been recovered."""
        if self._symptom(canaries) is None:
            return False
        self._device.close()
        time.sleep(_RECOVERY_SECONDS)
        site = self._device.connection.site
        with site.turn():
            if (symptom := self._symptom(canaries)) is None:
                return False
            if site.recover and (symptom := self._symptom_after_recovery(canaries)) is None:
                return True
        tried = "a case that it ran before" if self._canary else "the simplest of cases"
        cure = "--recover" if site.recover else "a restart"
        raise DeviceLostError(
            f"the device is dead. Even after {cure} it does not run {tried}: {symptom}\n"
            f"It was lost at {last.name}",
            ", which has no verdict.\n"
            "Reset the device and use --resume. If that case kills it, add it to --skips.",
        )

    def _symptom_after_recovery(self, canaries: Sequence[Trial]) -> str | None:
        try:
            complaint = self._device.recover()
        except NpuvetError as error:
            return str(error)
        symptom = self._symptom(canaries)
        return symptom and f"{symptom}\n{complaint}".strip()

    def _symptom(self, canaries: Sequence[Trial]) -> str | None:
        """What shows that the device is dead, unless it runs one of these."""
        symptom = None
        for trial in canaries:
            try:
                result = self._try(trial)
            except (LinkLostError, CompileStageError):
                raise
            except NpuvetError as error:
                return str(error)
            if trial.outcome.runs:
                return None
            # A device may well refuse a case that it has never run.
            if self._canary or (trial.outcome.ending in _BROKEN and not trial.outcome.in_compiler):
                symptom = result.diagnosis
        return symptom
