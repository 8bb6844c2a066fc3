"""What a target is: load a model, tell where its ops run, run it, close."""

from __future__ import annotations

import abc
import errno
import importlib
import traceback
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Iterable, Mapping, Sequence

from .extras import how_to_add
from .profile import Profile

if TYPE_CHECKING:
    from .compiler import Compiler

_POISONS = (0x25, 0x6B)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)

UNKNOWN_PLACEMENT = {"placement": "unknown"}
"""For the `driver` of a target that cannot tell whether the CPU ran a model."""
UNCACHED = {"compiler": "of no known version"}
"""Among the versions of a target whose compiled models cannot be kept for later runs."""
IN_PROCESS = {"isolation": "none"}
"""Among the versions of a target that runs in the process of npuvet's caller."""
ON_A_CPU = {"device_kind": "cpu"}
"""For the `driver` of a target that is mostly an accelerator, and here is or may be the CPU."""


class UnavailableError(Exception):
    """The target cannot start here. The message says what to do about it."""


class RefusedError(Exception):
    """The runtime does not take this model. Any other exception counts against the device."""


class MisconductError(Exception):
    """npuvet itself saw the code under test touch memory that was not its own to touch."""


class UndefinedError(Exception):
    """The device stopped at an operation that has no defined result, such as an overflow."""


class SpecMistakeError(Exception):
    """The user's own description of the model is at fault, whatever the device."""


def require(module: str, extra: str = "") -> Any:
    """Import a runtime, or raise UnavailableError with the extra of npuvet that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        cure = f". {how_to_add(extra)}" if extra else ""
        raise UnavailableError(f"{module} does not import ({error}){cure}") from None


def lacks_room(error: Exception) -> bool:
    """Whether npuvet could not write its own file. A driver may say the same of its memory."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    writer = frame.f_globals.get("__name__", "")
    is_ours = writer == "tempfile" or writer.startswith(f"{__package__}.")
    return is_ours and isinstance(error, OSError) and error.errno in _NO_ROOM


def threads_of(options: Mapping[str, str]) -> int:
    threads = options.get("threads", "1")
    if not threads.isdecimal() or not 1 <= int(threads) <= 1024:
        raise UnavailableError(f"threads={threads} is not a whole number from 1 to 1024")
    return int(threads)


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
    excused: Sequence[str] = ()
    """Conversions at the model's edges that the CPU runs, and that count as no fallback."""


class Session(abc.ABC):
    """A loaded model. One thread makes it, uses it and closes it."""

    batch: int = 1
    """How many of the model's inputs the hardware takes at once, joined along the first axis."""
    unchecked: str = ""
    """Why its runs lacked a check that the user asked for, which then rules out a pass."""

    @abc.abstractmethod
    def placement(self) -> Placement: ...

    def expect(self, inputs: Sequence[Any]) -> None:  # noqa: B027
        """Get ready for these inputs, in time that is not counted."""

    def reset(self) -> bool:
        """Clear the model's variables. Tells whether that can be done without a new load."""
        return False

    def poison(self, run: int) -> bool:
        """Spoil the outputs before the run of this number. Tells whether the runtime allows it."""
        return False

    @abc.abstractmethod
    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """The outputs, in arrays that later runs leave alone."""

    def counters(self) -> dict[str, float]:
        """What the device itself measured of a run, such as `device_ms`."""
        return {}

    def profile(self, inputs: Sequence[Any], turns: Iterable[object]) -> Profile:
        """Run once in each of the turns. With no profiler there are no kernels."""
        for _ in turns:
            self.run(inputs)
        return Profile()

    @abc.abstractmethod
    def close(self) -> None: ...


class Target(abc.ABC):
    """A runtime or a device. The host reads the class attributes; only an agent makes one."""

    name: ClassVar[str]
    summary: ClassVar[str]
    script: ClassVar[str]  # the file in scripts/ that loads a model for a reproducer, if uncompiled
    formats: ClassVar[tuple[str, ...]]  # the first, unless the option `format` says otherwise
    via_float: ClassVar[bool] = False  # whether it may compute quantized ops in floats
    resizes: ClassVar[bool] = True  # whether inputs may have other shapes than the file gives
    free_axes: ClassVar[bool] = True  # whether generated graphs may ask that of it
    batches: ClassVar[bool] = False  # whether a session's `batch` may be above 1
    threads: ClassVar[bool] = False  # whether sessions in one process can run at the same time
    needs_ports: ClassVar[bool] = False  # whether its inputs and outputs precede a model
    takes_files: ClassVar[bool] = False  # whether it has `load_file`
    on_cpu: ClassVar[bool] = False  # whatever its options are
    runs: ClassVar[bool] = True  # or else it only compiles
    compiler: ClassVar[type[Compiler] | None] = None
    required: ClassVar[tuple[str, ...]] = ()
    optional: ClassVar[tuple[str, ...] | None] = ()  # None where any other key is passed on
    is_profiling = False  # whether the sessions that it loads will be asked for a profile

    def __init__(self, options: dict[str, str]) -> None:  # noqa: B027
        """Start, or raise UnavailableError."""

    @classmethod
    def compiles(cls, options: Mapping[str, str]) -> bool:
        """Whether it loads what a compiler makes of a model, and not the model itself."""
        return cls.compiler is not None

    @classmethod
    def formats_with(cls, options: Mapping[str, str]) -> tuple[str, ...]:
        return cls.formats

    @classmethod
    def fixes_sizes(cls, options: Mapping[str, str]) -> bool:
        """Whether a model's free axes must have their sizes written into it."""
        return not cls.resizes

    @classmethod
    def is_cpu(cls, options: Mapping[str, str]) -> bool:
        """Whether it is known to use no device, so that any number of agents can run at once."""
        return cls.on_cpu

    @classmethod
    def versions(cls) -> dict[str, str]:
        """The runtime's packages and their versions. Raises UnavailableError if it is missing."""
        return {}

    @classmethod  # noqa: B027
    def look_for_device(cls) -> None:
        """For the list of targets. Raises UnavailableError if its usual device is missing."""

    def driver(self) -> dict[str, str]:
        """What tells this driver from another build of it. The key `simulator` marks one, and
        `precision` names the arithmetic that it has for float32."""
        return {}

    @classmethod
    def cause(cls, log: str) -> Cause | None:
        """What the runtime's last words mean, after it has ended its agent. Called on the host."""
        return None

    @abc.abstractmethod
    def load(self, model: bytes) -> Session: ...

    def load_file(self, path: str) -> Session:
        """A large model, which may name files of weights beside it."""
        raise NotImplementedError
