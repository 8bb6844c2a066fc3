"""The errors that a user can act on."""

from collections.abc import Iterable


class NpuvetError(Exception):
    """Bad usage, bad input or a target that cannot start; the message names the next step."""


class ArgumentError(NpuvetError, TypeError):
    """A call from Python with an argument that is missing, unknown or of the wrong type."""


class VerdictError(AssertionError):
    """A run did not pass. The message is its diagnosis."""


class SpecError(NpuvetError, ValueError):
    """A mistake in a kernel's spec, with its key. As a ValueError, a diagnosis passes it over."""


class DeviceError(Exception):
    """The target took a model, and then gave an error, crashed or hung."""


class _Advised(Exception):
    """Its `finding` can stand alone, without the advice or the runtime's lines that follow."""

    def __init__(self, finding: str, more: str = "") -> None:
        super().__init__(finding + more)
        self.finding = finding


class DeviceLostError(_Advised, DeviceError):
    """The device no longer runs anything, so further verdicts would be false."""


class StartError(_Advised, NpuvetError):
    """A target cannot start."""


class CompileStageError(NpuvetError):
    """A target's compiler cannot go on, which says nothing of its device or of the model."""


def quoted_lines(lines: Iterable[str]) -> str:
    """What a runtime or a compiler printed, to end a message with."""
    return "".join(f"\n  | {line[:300]}" for line in lines)
