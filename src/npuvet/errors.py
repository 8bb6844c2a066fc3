"""The error that a user can act on."""


class NpuvetError(Exception):
    """Bad usage, bad input or a target that cannot start; the message names the next step."""
