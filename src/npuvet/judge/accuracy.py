"""The result of `accuracy`: a check of one model, with what its quantization loses."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from npuvet.judge.agreement import short
from npuvet.judge.check import Check, is_wrong
from npuvet.judge.losses import Losses
from npuvet.judge.verdict import UNTESTED, Result
from npuvet.outcome import Reason


@dataclass(frozen=True, kw_only=True, repr=False)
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
        if self.faults or self.device_lost:
            return True
        is_judged = (
            self.losses.device
            and not self.stopped
            and self.models[0].verdict_on_device not in UNTESTED
        )
        return False if is_judged else None

    @property
    def top1_agreement(self) -> float | None:
        """Of the device with the float model."""
        return self.losses.overall.top1 if self.losses.overall else None

    @property
    def worst_op(self) -> int | None:
        """The index of the op whose own quantization loses most."""
        return next((layer.index for layer in self.losses.lossy), None)

    def _lines(self) -> list[str]:
        lines, whose = super()._lines(), {True: "at fault", False: "not at fault", None: "unjudged"}
        if quantization := self.losses.quantization:
            snr = f"{quantization.snr_db:.1f} dB"
            lines.append(f"The device is {whose[self.device_at_fault]}. Quantization leaves {snr}.")
        return lines + [
            f"  op {x.index} {x.op} ({short(x.name)}): {x.own_db:.1f} dB of its own, and "
            f"{x.win_back_db:.1f} dB to win back"
            for x in self.losses.costliest[:3]
        ]
