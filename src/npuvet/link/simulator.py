"""Sets an agent up for VeriSilicon's simulator."""

from npuvet.link.spec import TargetSpec


def variables(spec: TargetSpec) -> dict[str, str]:
    """What must be in the environment before the agent of this target starts."""
    return {}
