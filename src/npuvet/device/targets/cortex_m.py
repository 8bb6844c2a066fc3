"""A network in C on a Cortex-M that QEMU emulates."""

from __future__ import annotations

import re
import subprocess
from typing import Sequence

from ..c import endings
from ..c.bundle import Bundle, Chip
from ..c.program import Request
from ..c.session import Network
from ..c.target import GENERATOR_OPTIONS, CTarget
from ..target import Cause, RefusedError, Session, UnavailableError

_QEMU = "qemu-system-arm"
ICOUNT_SHIFT = 7
"""An instruction takes 2 ** 7 ns of QEMU's time, so even a 25 MHz clock tells each one apart."""
_KNOWN_LOOP = 20_482  # instructions, in the start-up code


class CortexM(CTarget):
    name = "cortex-m"
    summary = "a network in C, built with arm-none-eabi-gcc and run under QEMU"
    optional = (
        "entry",
        "name",
        "cc",
        "cflags",
        "skip",
        "machine",
        "flash",
        "ram",
        *GENERATOR_OPTIONS,
    )

    @classmethod
    def versions(cls) -> dict[str, str]:
        try:
            said = subprocess.run([_QEMU, "--version"], capture_output=True, check=True).stdout
        except (OSError, subprocess.CalledProcessError):
            raise UnavailableError(
                f"{_QEMU} does not run. Install it, as with `apt-get install {_QEMU}`"
            ) from None
        version = re.search(rb"version (\S+)", said)
        return {"qemu": version[1].decode() if version else "unknown"}

    def driver(self) -> dict[str, str]:
        return {"simulator": "QEMU"}

    @classmethod
    def cause(cls, log: str) -> Cause | None:
        if "unsupported machine type" in log:
            return Cause("this QEMU lacks the machine. Install a newer one", is_refusal=True)
        return endings.cause(log)

    def load(self, model: bytes) -> Session:
        bundle = Bundle.unpacked(model)
        assert bundle.chip is not None
        return _Emulation(bundle, bundle.chip)


class _Emulation(Network):
    def __init__(self, bundle: Bundle, chip: Chip) -> None:
        self._chip, self._most_instructions = chip, 0
        super().__init__(bundle, self._command)
        self._overhead = self._instructions(self.program.greeting[:4])
        counted = self._instructions(self.program.greeting[4:]) - self._overhead
        if counted != _KNOWN_LOOP:
            self.program.end()
            raise RefusedError(
                f"this QEMU's {chip.machine} counts {counted:,} instructions in a loop of "
                f"{_KNOWN_LOOP:,}. Try another machine="
            )

    def _command(self, image: str, requests: int, replies: int) -> Sequence[str]:
        pipes = f"arg=/dev/fd/{requests},arg=/dev/fd/{replies}"
        return [
            *(_QEMU, "-machine", self._chip.machine, "-kernel", image, "-no-reboot"),
            *("-display", "none", "-monitor", "none", "-serial", "none", "-nic", "none"),
            *("-semihosting-config", f"enable=on,target=native,{pipes}"),
            *("-icount", f"shift={ICOUNT_SHIFT},sleep=off"),
        ]

    def _instructions(self, clocks: Sequence[int]) -> int:
        fine, coarse = ((end - start) % 2**32 for start, end in zip(clocks[:2], clocks[2:]))
        wraps = round((coarse * self._chip.ticks_per_coarse_tick - fine) / 2**32)
        return round((fine + wraps * 2**32) / self._chip.ticks_per_instruction)

    def timed(self, clocks: Sequence[int]) -> None:
        counted = self._instructions(clocks) - self._overhead
        self._most_instructions = max(self._most_instructions, counted)

    def counters(self) -> dict[str, float]:
        """The most of any run so far: branches follow the data, and any input may come last."""
        if not self._most_instructions or not self.program.is_alive:
            return {}
        heap, stack = self.program.ask(Request.MEMORY).values
        return {
            "instructions": self._most_instructions,
            "flash_bytes": self._chip.flash_bytes,
            "ram_bytes": self._chip.static_bytes + heap + stack,
            "peak_stack_bytes": stack,
        }
