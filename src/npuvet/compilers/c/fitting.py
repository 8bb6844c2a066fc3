"""Whether an image fits its chip, and how its stack and its heap share the RAM."""

from __future__ import annotations

from npuvet.compilers.c.machines import Machine
from npuvet.device.c.bundle import Bundle, Chip
from npuvet.errors import NpuvetError
from npuvet.formats.c.network import Footprint

# So that variables keep their alignment, and with it their size, wherever the stack ends.
_STACK_STEP = 64


class TooLargeError(NpuvetError):
    """The network does not fit its chip."""


def footprint(
    machine: Machine, chip: Chip, heap: int | None = None, stack: int | None = None
) -> Footprint:
    return Footprint(
        machine=machine.name,
        flash=chip.flash_bytes,
        flash_limit=machine.flash.bytes,
        static=chip.static_bytes,
        heap=heap,
        stack=stack and -(-stack // 8) * 8,  # as the ABI aligns it
        ram_limit=machine.ram.bytes,
    )


def stack_share(used: Footprint, bundle: Bundle) -> int:
    """Each gets what it was seen to need and a part of the rest, for inputs that need more."""
    spare = max(used.ram_limit - used.ram - _unmeasured(used, bundle), 0)
    least = used.stack or 0
    return max(least, (least + spare * 3 // 4) // _STACK_STEP * _STACK_STEP)


def require_fit(used: Footprint, bundle: Bundle | None = None) -> None:
    ram = used.ram + _unmeasured(used, bundle)
    parts = f" ({used.ram_parts})" if used.heap is not None else ", or more"
    problems = [
        f"it needs {needed:,} bytes of {what}, which is {needed - limit:,} more than the {limit:,} "
        "that there are"
        for what, needed, limit in (
            ("flash", used.flash, used.flash_limit),
            (f"RAM{parts}", ram, used.ram_limit),
        )
        if needed > limit
    ]
    if problems:
        larger = " machine=mps2-an386 has 4 MiB of each." * (not used.machine.startswith("mps2"))
        raise TooLargeError(
            f"the network does not fit {used.machine}: {'; '.join(problems)}.{larger}"
        )


def _unmeasured(used: Footprint, bundle: Bundle | None) -> int:
    """With no run to go by, the buffers that the heap must hold unless a network's arena does."""
    if bundle is None or used.heap is not None:
        return 0
    if bundle.activations:
        return max(sum(x.bytes for x in bundle.activations) - used.static, 0)
    return sum(x.bytes for x in (*bundle.inputs, *bundle.outputs))
