"""Opens a device for a caller who runs cases one at a time, as a test suite does."""

import contextlib

from npuvet.errors import NpuvetError
from npuvet.files import StrPath
from npuvet.jobs import given
from npuvet.judge.expectations import Criteria
from npuvet.link.agent import Connection
from npuvet.link.device import Device
from npuvet.link.lab import Lab, sole_site
from npuvet.link.spec import TargetSpec
from npuvet.runner.config import RunConfig
from npuvet.runner.runner import Runner
from npuvet.store.recorder import read_expectations
from npuvet.suites.catalog import find_case


@given.public
def open_runner(
    target: given.Target = "xnnpack",
    criteria: Criteria | None = None,
    *,
    python: StrPath | None = None,
    lab: Lab | None = None,
    timeout: float = Connection.timeout,
) -> Runner:
    """Start a target, and keep it open until the runner is closed. Raises NpuvetError."""
    criteria, spec = criteria or Criteria(), TargetSpec.for_cases(given.target(target, lasts=True))
    connection = Connection(spec, sole_site(python, lab), timeout)
    expectations, _ = read_expectations(criteria, _canonical)
    return Runner(Device(connection), RunConfig.for_cases(spec, criteria), expectations)


def _canonical(name: str) -> str | None:
    with contextlib.suppress(NpuvetError):
        return find_case(name).id
    return None
