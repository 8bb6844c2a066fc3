"""Takes cases to their final verdict on one device, and notices when the device is gone."""

from __future__ import annotations

import time

from npuvet.errors import NpuvetError
from npuvet.jobs.trial import Standard, Trial, result_for
from npuvet.judge.expectations import Expectations
from npuvet.judge.verdict import Result, Verdict
from npuvet.link.device import Device, Ending
from npuvet.suites.case import Case
from npuvet.suites.catalog import find_case

_BROKEN = (Ending.CRASH, Ending.TIMEOUT, Ending.ERROR)
_RECOVERY_SECONDS = 1  # for a kernel driver to reset its device
_BROKEN_IN_A_ROW = 5
_FALLBACKS_IN_A_ROW = 20
# Asked of a device that has not yet run anything. Each takes a type or an op that others lack.
_SIMPLEST = (
    "conv2d/uint8/input=1x4x4x4/kernel=1x1/filters=4",
    "conv2d/int8/input=1x4x4x4/kernel=1x1/filters=4",
    "add/float32/a=1x4x4x4/b=1x4x4x4",
)


class DeviceLostError(Exception):
    """The device no longer runs anything, so further verdicts would be false."""


class Examiner:
    def __init__(self, device: Device, standard: Standard, expectations: Expectations) -> None:
        self._device, self._standard, self._expectations = device, standard, expectations
        # The quickest case that the device has run: it tells a bad case from a dead device.
        self._witness: tuple[float, Case] | None = None
        self._unanswered = 0  # cases in a row that gave no outputs

    def examine(self, case: Case) -> Result:
        if reason := case.impossible or self._expectations.skip_reason(case.id):
            return result_for(case, Verdict.SKIP, reason)
        trial = Trial(case, self._standard)
        first, second = self._attempt(trial, case), None
        if self._expectations.needs_second_try(first):
            second = self._attempt(trial, case)
        return self._expectations.settle(first, second)

    def _attempt(self, trial: Trial, case: Case) -> Result:
        try:
            result = trial.attempt(self._device)
        except NpuvetError:  # its agent would not start again
            self._require_alive([self._witness[1] if self._witness else case], case)
            return self._attempt(trial, case)

        if trial.outcome.runs:
            self._unanswered = 0
            if self._witness is None or result.seconds < self._witness[0]:
                self._witness = (result.seconds, case)
            return result
        self._unanswered += 1
        broken = trial.outcome.ending in _BROKEN
        # A delegate that has lost its device may also just stop taking nodes.
        if self._witness and (broken or self._unanswered % _FALLBACKS_IN_A_ROW == 0):
            self._require_alive([self._witness[1]], case)
        elif broken and self._unanswered > 2 * _BROKEN_IN_A_ROW:
            self._require_alive([find_case(name) for name in _SIMPLEST], case)
        return result

    def _require_alive(self, witnesses: list[Case], last: Case) -> None:
        """Raises DeviceLostError unless the device runs one of these, now or after a restart."""
        for patience in (0, _RECOVERY_SECONDS):
            if patience:
                self._device.close()
                time.sleep(patience)
            for case in witnesses:
                trial = Trial(case, self._standard)
                try:
                    result = trial.attempt(self._device)
                except NpuvetError as error:
                    symptom = str(error)
                    break
                if trial.outcome.runs:
                    self._witness = (result.seconds, case)
                    return
                symptom = result.diagnosis
        tried = "a case that it ran before" if self._witness else "the simplest of cases"
        raise DeviceLostError(
            f"the device is dead. Even after a restart it does not run {tried}: {symptom}\n"
            f"It was lost at {last.id}, which has no verdict.\n"
            "Reset the device and go on with --resume. If that case kills it, add it to --skips."
        )
