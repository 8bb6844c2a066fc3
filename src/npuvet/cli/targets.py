"""`npuvet targets`."""

import dataclasses

import npuvet
from npuvet.cli import options
from npuvet.reports.text import printable


def targets(
    python: options.Python = None,
    on: options.On = None,
    env: options.Env = None,
    as_json: options.Json = False,
) -> None:
    """List the targets: which can run here, and how to get the rest.

    \b
    Example:
      npuvet targets --python /opt/vendor/bin/python3
    """
    statuses = npuvet.list_targets(python=python, lab=options.lab(on, env))
    if as_json:
        options.print_json({"targets": [dataclasses.asdict(status) for status in statuses]})
        return
    for status in statuses:
        versions = ", ".join(f"{name} {version}" for name, version in status.versions.items())
        state = f"ready: {versions}" if status.available else status.problem
        print(printable(f"{status.usage}\n  {status.summary}\n  {state}"))
