"""Puts the bad ends of a network into words. A crash of the network is a crash of its agent."""

from __future__ import annotations

import os
import re
import signal
from typing import NoReturn, Sequence

from ..target import Cause, MisconductError, RefusedError
from .bundle import Bundle, Chip
from .replies import Kind, Reply

_LAST_WORDS = "npuvet: "
_UNNUMBERED = 2**32 - 1
_PASSED_ON = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGKILL)
_HARD_FAULT = 3
# The bits of ARMv7-M's Configurable Fault Status Register.
_HAS_MMFAR, _HAS_BFAR = 1 << 7, 1 << 15
_FAULTS = {
    0: "a jump to memory that holds no code",
    1: "a forbidden access",
    8: "a jump to memory that holds no code",
    9: "a bus error",
    10: "a bus error",
    16: "an undefined instruction",
    17: "a jump through a bad pointer",
    19: "an instruction for a coprocessor that the chip lacks",
    24: "an unaligned access",
    25: "a division by zero",
}


def crash(words: str, number: int = signal.SIGABRT) -> NoReturn:
    os.write(2, f"\n{_LAST_WORDS}{' '.join(words.split())}\n".encode(errors="replace"))
    os.kill(os.getpid(), number)
    os.abort()


def cause(log: str) -> Cause | None:
    """A sanitizer or an assertion knows more than the agent does."""
    for pattern in (
        r"^SUMMARY: (\w+Sanitizer: .+)",
        r"^(.+: runtime error: .+)",
        r"(?i)^(.*assertion .+ failed.*)",
        f"^{_LAST_WORDS}(.+)",
    ):
        found = re.findall(pattern, log, re.MULTILINE)
        if found:
            words = found[-1].replace("use-after-poison", "an access just outside a buffer at")
            return Cause(words.strip()[:400], is_whole=True)
    return None


def unstartable(error: OSError, folder: str) -> RefusedError:
    cure = (
        f"If {os.path.dirname(folder)} forbids programs, set TMPDIR to another folder"
        if isinstance(error, PermissionError)
        else "See that cc= is a compiler for this machine"
    )
    return RefusedError(f"the built program cannot start: {error.strerror}. {cure}")


def died(status: int, bundle: Bundle) -> NoReturn:
    if bundle.chip:
        crash(f"QEMU ended with status {status}, as after a reset or a lock-up of the chip")
    if status >= 0:
        crash(f"the network's process exited with status {status}")
    name = next((each.name for each in signal.Signals if each == -status), f"signal {-status}")
    words = f"the network died of {name}"
    if -status in (signal.SIGSEGV, signal.SIGBUS):
        words += ": it touched memory that is not its own. sanitize=address can tell where"
    crash(words, -status if -status in _PASSED_ON else signal.SIGABRT)


def stopped(reply: Reply, records: Sequence[Reply], bundle: Bundle) -> NoReturn:
    """After a reply other than DONE. The `records` hold any error text of the network's own."""
    if reply.kind is Kind.FAULT and bundle.chip:
        crash(_fault(bundle.chip, *reply.values))
    first, second = reply.values
    signed = first - (first >> 31 << 32)
    said = "".join(f": {record.text}" for record in records[-1:])
    if reply.kind is Kind.FAILED:
        code = f"{signed}" if abs(signed) < 256 else f"{first:#x}"
        raise RuntimeError(f"the network's {reply.text} returned status {code}{said}")
    if reply.kind is Kind.MISCOUNTED:
        raise RefusedError(f"its {reply.text} gives {first} buffers, and {second} were expected")
    if reply.kind in (Kind.OVERRUN, Kind.UNDERRUN):
        side = "past the end" if reply.kind is Kind.OVERRUN else "before the start"
        where = _buffer(reply.text, first, bundle)
        raise MisconductError(
            f"the network wrote {side} of {where}, as far as byte {second} outside"
        )
    if reply.kind is Kind.NO_MEMORY:
        crash(f"the heap ran out when {first:,} more bytes were wanted")
    if reply.kind is Kind.EXITED:
        crash(f"the network called exit({signed})")
    crash(f"the network {reply.text}{f' with the code {first:#x}' * second}{said}")


def _buffer(role: str, index: int, bundle: Bundle) -> str:
    if index == _UNNUMBERED:
        return role
    tensors = {"input": bundle.inputs, "output": bundle.outputs}.get(role, ())
    return f"{role} {index}" + "".join(f" ({x.name})" for x in tensors[index : index + 1])


def _fault(chip: Chip, *facts: int) -> str:
    exception, status, mmfar, bfar, counter, link, below_stack = facts
    address = mmfar if status & _HAS_MMFAR else bfar if status & _HAS_BFAR else None
    to = "" if address is None else f" to {address:#010x}"
    if below_stack:
        return (
            f"hard fault: the stack overflowed its {chip.stack_limit:,} bytes "
            f"by at least {below_stack:,}{to and f', in an access{to}'}"
        )
    what = "hard fault" if exception == _HARD_FAULT else f"unexpected exception {exception}"
    inside, caller = _function(chip, counter), _function(chip, link)
    where = f" in {inside}" if inside else f", called from {caller}" if caller else ""
    reason = next((words for bit, words in _FAULTS.items() if status >> bit & 1), "no known cause")
    return f"{what} at {counter:#010x}{where}: {reason}{to} (CFSR {status:#010x})"


def _function(chip: Chip, address: int) -> str:
    return next((name for start, size, name in chip.functions if 0 <= address - start < size), "")
