"""The form of each reply. An agent may be broken, so nothing is taken from it unchecked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, TypeVar

import msgspec

from npuvet.device.compiler import PlacedOp
from npuvet.device.profile import Kernel
from npuvet.device.wire import GarbledError

Reply = TypeVar("Reply", bound=msgspec.Struct)

Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]
Finite = Annotated[float, msgspec.Meta(ge=-1e300, le=1e300)]
Bin = Annotated[int, msgspec.Meta(ge=-25_000, le=25_000)]  # of a time: from picoseconds to ages
Kind = Literal["flipped", "stale", "crossed", "slot", "unwritten", "form", "wrong"]


class Opened(msgspec.Struct):
    event: Literal["opened", "unavailable"]
    message: str = ""
    versions: dict[str, str] = {}
    hardware: dict[str, str] = {}
    boot: str = ""
    """Changes when the machine starts again."""
    is_known_build: bool = False
    """Of a compiler, whether its versions change whenever it does."""


class Compiled(msgspec.Struct):
    event: Literal["done", "refused", "error", "crash", "unavailable", "no room"]
    message: str = ""
    ops: list[PlacedOp] = []
    estimates: dict[str, Finite] = {}
    seconds: Finite = 0


class Loaded(msgspec.Struct):
    on_device: list[str]
    fallen_back: list[str]
    batch: Annotated[int, msgspec.Meta(ge=1, le=1 << 16)]
    excused: list[str] = []


class Ended(msgspec.Struct):
    event: Literal["done", "refused", "error", "misconduct", "mistake", "undefined", "no room"]
    message: str
    """The error. When it is done, why a check was left out, if one was."""
    seconds: list[Finite]
    is_poisoned: bool
    counters: dict[str, Finite]
    run_ms: list[Finite] = []
    kernels: list[Kernel] = []


class Done(msgspec.Struct):
    event: Literal["done"]
    paths: Sequence[str] = ()


class State(msgspec.Struct):
    """Of one worker. Counts are since it was started, and `bins` since the last poll."""

    number: int
    is_running: bool
    runs: Count
    busy: Finite
    """How long it has been inside the runtime, if it is there."""
    stage: str
    error: str
    kinds: Mapping[Kind, Count]
    bins: Sequence[tuple[Bin, Count]]
    counters: Mapping[str, Finite]
    each: Sequence[tuple[Count, Bin, Count]] = ()
    """Where it was asked for, the bins of each input apart."""
    conditions: tuple[Finite, Finite, Finite] | None = None
    """Of a bench's last round: the seconds that its thread ran and waited for a core, and those
    that a fixed piece of work then took."""


class Found(msgspec.Struct):
    """A mismatch, whose outputs are so many of the reply's `arrays`."""

    worker: int
    run: Count
    seconds: Finite
    input: Count
    output: Count
    kind: Kind
    arrays: Count
    slot: Count = 0
    values: Count = 0
    bits: Count = 0
    source: Count | None = None


class Vitals(msgspec.Struct):
    memory_mb: Finite
    peak_mb: Finite
    mapped_mb: Finite
    open_files: Count
    temperature: Finite | None


class Polled(msgspec.Struct):
    seconds: Finite
    workers: list[State]
    mismatches: list[Found]
    vitals: Vitals


def read(kind: type[Reply], reply: object) -> Reply:
    try:
        return msgspec.convert(reply, kind)
    except msgspec.ValidationError as error:
        raise GarbledError(f"a reply was malformed: {str(error)[:200]}") from None
