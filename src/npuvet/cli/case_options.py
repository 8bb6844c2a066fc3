"""The options of the commands that run generated cases."""

import re
from typing import Annotated

import typer

from npuvet.cli import options
from npuvet.cli.options import option
from npuvet.errors import NpuvetError

TARGET = "xnnpack"

Pattern = Annotated[
    str | None, option("-k", metavar="REGEX", help="Only the cases whose id has a match.")
]
Shard = Annotated[str, option(metavar="K/N", help="Only the Kth of N parts.")]
Duration = Annotated[
    str | None,
    option("--duration", "--for", metavar="TIME", help="Draw fresh cases this long: 10m."),
]
ListOnly = Annotated[bool, option("--list", help="Print the ids and run nothing.")]
Jobs = Annotated[
    int | None,
    option(
        "--jobs", "-j", metavar="N", help="Cases at a time: one a core up to 8, or one a board."
    ),
]
Shrink = Annotated[str, typer.Option(metavar="TIME", help="Time to spend on shrinking failures.")]


def shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not found:
        raise NpuvetError(f"{text!r} is not a shard. Write it as K/N, such as 2/4.")
    return int(found[1]), int(found[2])


def print_ids(ids: list[str], *, as_json: bool) -> None:
    if as_json:
        options.print_json({"cases": ids})
    else:
        print("\n".join(ids))
