"""The error that a user can act on."""


class NpuvetError(Exception):
    """Bad usage, bad input or a target that cannot start; the message names the next step."""


class SpecError(NpuvetError, ValueError):
    """A mistake in a kernel's spec, with its key. As a ValueError, a diagnosis passes it over."""


class DeviceError(Exception):
    """The target took a model, and then gave an error, crashed or hung."""


class DeviceLostError(Exception):
    """The device no longer runs anything, so further verdicts would be false."""
