"""The result of `accuracy`: a check of one model, with what its quantization loses."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from npuvet.judge.check import Check, is_wrong
from npuvet.judge.losses import Losses
from npuvet.judge.verdict import UNTESTED, Result
from npuvet.outcome import Reason


@dataclass(frozen=True, kw_only=True)
class Accuracy(Check):
    command: ClassVar[str] = "accuracy"

    @property
    def losses(self) -> Losses:
        """Empty if the run was cut short."""
        return next((result.losses for result in self.results if result.losses), Losses())

    @property
    def faults(self) -> list[Result]:
        """The results that are the device's fault. To fall short of a gate is none."""
        return [x for x in self.results if is_wrong(x) and x.reason is not Reason.BELOW_GATE]

    @property
    def device_at_fault(self) -> bool | None:
        """None if the device could not be judged."""
        if self.faults:
            return True
        is_judged = self.losses.device and self.models[0].verdict_on_device not in UNTESTED
        return False if is_judged else None

    @property
    def top1_agreement(self) -> float | None:
        """Of the device with the float model."""
        return self.losses.overall.top1 if self.losses.overall else None

    @property
    def worst_op(self) -> int | None:
        """The index of the op whose own quantization loses most."""
        return next((layer.index for layer in self.losses.lossy), None)
