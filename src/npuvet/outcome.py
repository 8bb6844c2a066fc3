"""What a device did with a model, before anything is judged."""

import enum
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from npuvet.device.compiler import PlacedOp
from npuvet.device.profile import Profile
from npuvet.tensor import Array


class Reason(str, enum.Enum):
    """Why a result is not a pass. Code branches on this, and people read the diagnosis."""

    WRONG_VALUES = "wrong-values"
    WRONG_FORM = "wrong-form"  # the number, types or shapes of the outputs
    ERROR = "error"  # the device reported one
    MISCONDUCT = "misconduct"  # npuvet's guards saw it touch memory that was not its own
    CRASH = "crash"
    TIMEOUT = "timeout"
    COMPILER_ERROR = "compiler-error"  # an internal one, and no refusal
    COMPILER_CRASH = "compiler-crash"
    COMPILER_TIMEOUT = "compiler-timeout"
    PACKED_ONLY = "packed-only"  # its cases pass alone, and not in one model
    INCONSISTENT = "inconsistent"  # it took the model for one worker, and not so for another
    BOARD_DOWN = "board-down"
    LEAK = "leak"
    SLOWER = "slower"  # than the baseline allows
    MORE_MEMORY = "more-memory"
    BELOW_GATE = "below-gate"  # a figure of its accuracy is not what the user asked for
    REGRESSION = "regression"  # in the baseline the device ran more of it
    REFUSED = "refused"
    FALLBACK = "fallback"
    LISTED = "listed"  # in the skips
    NO_MODEL = "no-model"  # none can be written for this target
    SPEC_MISTAKE = "spec-mistake"
    NO_REFERENCE = "no-reference"
    DISPUTED = "disputed"  # reference runtimes disagree, and the target is one of them
    OUT_OF_RANGE = "out-of-range"  # of the precision
    CANNOT_FAIL = "cannot-fail"
    UNCHECKED = "unchecked"  # a check that the user asked for was not made
    COMPILED_ONLY = "compiled-only"  # the target takes it, and has no way to run it
    CUT_OFF = "cut-off"

    def __str__(self) -> str:
        return self.value


class Ending(enum.Enum):
    DONE = "done"
    REFUSED = "refused"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    COMPILED = "compiled-only"  # by a target that runs nothing
    CUT_OFF = "cut-off"  # before it ran under load, or by a lost link


@dataclass(frozen=True, kw_only=True)
class Compilation:
    """What a compiler made of a model."""

    ending: Ending
    message: str = ""
    content: bytes = b""
    ops: Sequence[PlacedOp] = ()
    estimates: Mapping[str, float] = field(default_factory=dict)
    seconds: float = 0
    log: str = ""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """What it left in its folder, its whole log included."""


@dataclass
class Outcome:
    ending: Ending = Ending.DONE
    message: str = ""
    reason: Reason | None = None
    """Why it ended so, where that says more than the ending."""
    on_device: Sequence[str] = ()
    fallen_back: Sequence[str] = ()
    excused: Sequence[str] = ()
    """Conversions at the model's edges that ran on the CPU, and count as no fallback."""
    runs: list[Sequence[Array]] = field(default_factory=list)
    """The outputs of each run that was made."""
    log: str = ""
    batch: int = 1
    """How many inputs the hardware takes at once."""
    seconds: Sequence[float] = ()
    """What the load took, and the first run."""
    is_poisoned: bool = False
    counters: Mapping[str, float] = field(default_factory=dict)
    """What the device itself measured of a run."""
    unchecked: str = ""
    """Why the target left out a check of its own that the user asked for."""
    is_undefined: bool = False
    """Whether its error is that an operation has no defined result."""
    compilation: Compilation | None = None
    run_ms: Sequence[float] = ()
    """Of the runs that were timed."""
    profile: Profile = field(default_factory=Profile)
    """With one run, which has each kernel's median."""

    @property
    def in_compiler(self) -> bool:
        """Whether it ended there, so that no device has seen the model."""
        if self.compilation is None:
            return False
        return self.compilation.ending is not Ending.DONE or self.ending is Ending.COMPILED

    @property
    def fallback(self) -> str:
        """What it left to the CPU, in words."""
        counted = Counter(self.fallen_back).items()
        kinds = ", ".join(f"{count} {kind}" if count > 1 else kind for kind, count in counted)
        ops = self.compilation.ops if self.compilation else ()
        why = "".join(f": {op.reason}" for op in [op for op in ops if op.reason][:1])
        return f"{kinds} fell back to the CPU{why}" if kinds else ""

    def falls_short(self, no_fallback: bool) -> bool:
        """Whether the device ran too little of the model for a pass."""
        return not self.on_device or bool(self.fallen_back and no_fallback)
