"""The Cortex-M machines of QEMU that npuvet's start-up code knows."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from npuvet.errors import NpuvetError

KIB, MIB = 1 << 10, 1 << 20


@dataclass(frozen=True)
class Memory:
    start: int
    bytes: int


@dataclass(frozen=True, kw_only=True)
class Clocks:
    """The addresses of two counters that run with QEMU's time, and of the second's divider."""

    fine: int
    hertz: int
    coarse: int
    ticks_per_coarse_tick: int
    divider: int
    division: int


@dataclass(frozen=True, kw_only=True)
class Machine:
    name: str
    cpu: str
    fpu: str
    flash: Memory
    ram: Memory
    clocks: Clocks

    def require_runs(self, attributes: str) -> None:
        """By what `readelf -A` says of an image, which would fault through no fault of its own."""
        tags = dict(re.findall(r"Tag_(\w+): (.*)", attributes))
        cpu, fpu = tags.get("CPU_arch", "v7"), tags.get("FP_arch", "VFPv4-D16")
        has_doubles = "FP_arch" in tags and tags.get("ABI_HardFP_use") != "SP only"
        if cpu not in ("v6-M", "v6S-M", "v7", "v7E-M"):
            raise NpuvetError(
                f"it is built for ARM {cpu}, and the machines run up to v7E-M. "
                f"Give -mcpu={self.cpu}, or no -mcpu."
            )
        if self.cpu == "cortex-m4" and (has_doubles or "FPv5" in fpu):
            raise NpuvetError(
                f"it is built for an FPU that a {self.cpu} lacks. Give machine={_AN500.name}."
            )


_STM32_TIMERS = Clocks(  # TIM2 and TIM5
    fine=0x4000_0024,
    hertz=10**9,
    coarse=0x4000_0C24,
    ticks_per_coarse_tick=1 << 16,
    divider=0x4000_0C28,
    division=0xFFFF,
)
_MPS2_COUNTERS = Clocks(  # the FPGA's COUNTER, CLK100HZ and PRESCALE
    fine=0x4002_8018,
    hertz=25 * 10**6,
    coarse=0x4002_8014,
    ticks_per_coarse_tick=250_000,
    divider=0x4002_801C,
    division=0,
)
_STM32F405 = Machine(
    name="netduinoplus2",
    cpu="cortex-m4",
    fpu="fpv4-sp-d16",
    flash=Memory(0x0800_0000, MIB),
    ram=Memory(0x2000_0000, 128 * KIB),
    clocks=_STM32_TIMERS,
)
_AN386 = replace(
    _STM32F405,
    name="mps2-an386",
    flash=Memory(0, 4 * MIB),
    ram=Memory(0x2000_0000, 4 * MIB),
    clocks=_MPS2_COUNTERS,
)
_AN500 = replace(_AN386, name="mps2-an500", cpu="cortex-m7", fpu="fpv5-d16")
MACHINES = {"stm32f405": _STM32F405, **{x.name: x for x in (_STM32F405, _AN386, _AN500)}}
ROOMY = {
    "cortex-m4": replace(_AN386, ram=Memory(0x2100_0000, 16 * MIB)),
    "cortex-m7": replace(_AN500, ram=Memory(0x6000_0000, 16 * MIB)),
}
"""For each CPU, where a network that is too large for its chip can still be measured."""


def chosen(options: Mapping[str, str]) -> Machine:
    """With `flash=` and `ram=`, it stands for a smaller chip."""
    name = options.get("machine", _STM32F405.name).lower()
    if name not in MACHINES:
        raise NpuvetError(f"there is no machine {name!r}. Choose from {', '.join(MACHINES)}.")
    machine = MACHINES[name]

    def limited(key: str, memory: Memory) -> Memory:
        if key not in options:
            return memory
        size = re.fullmatch(r"([0-9]{1,12}) ?(?:([km])i?)?b?", options[key].lower())
        if not size:
            raise NpuvetError(f"{key}= takes a size, such as 65536, 64k or 1m.")
        wanted = int(size[1]) * {"k": KIB, "m": MIB}.get(size[2], 1)
        if wanted > memory.bytes:
            raise NpuvetError(
                f"{name} has {memory.bytes:,} bytes of {key}, and {key}= can only lower that. "
                f"machine={_AN386.name} has the most, 4 MiB."
            )
        return Memory(memory.start, wanted)

    return replace(machine, flash=limited("flash", machine.flash), ram=limited("ram", machine.ram))
