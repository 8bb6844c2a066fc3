"""`npuvet targets`."""

import dataclasses
from typing import Annotated

import npuvet
from npuvet.cli import options
from npuvet.cli.groups import OptionGroup
from npuvet.printable import printable

_UNUSED = ("timeout", "recover", "compile_timeout", "compile_cache_size")


def targets(
    where: Annotated[options.Where, OptionGroup(options.Where, without=_UNUSED)],
    as_json: options.Json = False,
) -> None:
    """List the targets: which can run here, and how to get the rest.

    \b
    Example:
      npuvet targets --python /opt/vendor/bin/python3
    """
    statuses = npuvet.list_targets(python=where.python, lab=where.lab)
    if as_json:
        options.print_json({"targets": [dataclasses.asdict(status) for status in statuses]})
        return
    for status in statuses:
        versions = ", ".join(f"{name} {version}" for name, version in status.versions.items())
        state = f"ready: {versions}" if status.available else status.problem
        print(printable(f"{status.usage}\n  {status.summary}\n  {state}"))
