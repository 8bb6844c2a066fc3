"""What a target is: load a model, tell where its ops run, run it, close."""

from __future__ import annotations

import abc
import importlib
from dataclasses import dataclass
from typing import Any, ClassVar, Sequence

from .extras import how_to_add

_POISONS = (0x25, 0x6B)

UNKNOWN_PLACEMENT = {"placement": "unknown"}
"""For the `driver` of a target that cannot tell whether the CPU ran a model."""


class UnavailableError(Exception):
    """The target cannot start here. The message says what to do about it."""


class RefusedError(Exception):
    """The runtime does not take this model. Any other exception counts against the device."""


class MisconductError(Exception):
    """npuvet itself saw the code under test touch memory that was not its own to touch."""


class SpecMistakeError(Exception):
    """The user's own description of the model is at fault, whatever the device."""


def require(module: str, extra: str = "") -> Any:
    """Import a runtime, or raise UnavailableError with the extra of npuvet that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        cure = f". {how_to_add(extra)}" if extra else ""
        raise UnavailableError(f"{module} does not import ({error}){cure}") from None


def poison(dtype: Any, run: int) -> float:
    """What to fill an output with before a run, so that an unwritten element cannot pass twice."""
    return float("nan") if dtype.kind == "f" else _POISONS[run % 2]


def is_poison(values: Any) -> bool:
    if values.dtype.kind == "f":
        return bool((values != values).all())
    return any((values == each).all() for each in _POISONS)


@dataclass(frozen=True)
class Cause:
    """Why a runtime ended its process, in words for its user."""

    message: str
    is_refusal: bool = False
    """Whether that is its way of saying no to a model, and so no fault of the device."""
    is_whole: bool = False
    """Whether the agent died only to pass this on, so that its own signal says nothing."""


@dataclass(frozen=True)
class Placement:
    """The names of a model's ops, by where they run."""

    on_device: Sequence[str]
    fallen_back: Sequence[str]


class Session(abc.ABC):
    """A loaded model. One thread makes it, uses it and closes it."""

    batch: int = 1
    """How many of the model's inputs the hardware takes at once, joined along the first axis."""
    unchecked: str = ""
    """Why its runs lacked a check that the user asked for, which then rules out a pass."""

    @abc.abstractmethod
    def placement(self) -> Placement: ...

    def poison(self, run: int) -> bool:
        """Spoil the outputs before the run of this number. Tells whether the runtime allows it."""
        return False

    @abc.abstractmethod
    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """The outputs, in arrays that later runs leave alone."""

    def counters(self) -> dict[str, float]:
        """What the device itself measured of a run, such as `device_ms`."""
        return {}

    @abc.abstractmethod
    def close(self) -> None: ...


class Target(abc.ABC):
    """A runtime or a device. The host reads the class attributes; only an agent makes one."""

    name: ClassVar[str]
    summary: ClassVar[str]
    script: ClassVar[str]  # the file in scripts/ that loads a model for a reproducer
    formats: ClassVar[tuple[str, ...]]  # the first, unless the option `format` says otherwise
    via_float: ClassVar[bool] = False  # whether it may compute quantized ops in floats
    resizes: ClassVar[bool] = True  # whether inputs may have other shapes than the file gives
    free_axes: ClassVar[bool] = True  # whether generated graphs may ask that of it
    batches: ClassVar[bool] = False  # whether a session's `batch` may be above 1
    threads: ClassVar[bool] = False  # whether sessions in one process can run at the same time
    needs_ports: ClassVar[bool] = False  # whether a message with the outputs precedes a model
    required: ClassVar[tuple[str, ...]] = ()
    optional: ClassVar[tuple[str, ...] | None] = ()  # None where any other key is passed on

    def __init__(self, options: dict[str, str]) -> None:  # noqa: B027
        """Start, or raise UnavailableError."""

    @classmethod
    def versions(cls) -> dict[str, str]:
        """The runtime's packages and their versions. Raises UnavailableError if it is missing."""
        return {}

    def driver(self) -> dict[str, str]:
        """What tells this driver from another build of it. The key `simulator` marks one."""
        return {}

    @classmethod
    def cause(cls, log: str) -> Cause | None:
        """What the runtime's last words mean, after it has ended its agent. Called on the host."""
        return None

    @abc.abstractmethod
    def load(self, model: bytes) -> Session: ...
