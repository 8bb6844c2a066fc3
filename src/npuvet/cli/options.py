"""The options that mean the same in every command."""

import json
import re
from pathlib import Path
from typing import Annotated

import typer

from npuvet.errors import NpuvetError

Target = Annotated[
    str,
    typer.Option(
        "--target", "-t", metavar="NAME[:key=value,...]", help="What to test: see `npuvet targets`."
    ),
]
Python = Annotated[
    str | None, typer.Option(metavar="PATH", help="The Python that holds the target's runtime.")
]
Timeout = Annotated[
    float, typer.Option(metavar="SECONDS", help="The limit for one load or one inference.")
]
Precision = Annotated[
    str, typer.Option(metavar="NAME", help="Judge floats as fp32, fp16, bf16 or tf32.")
]
Tolerance = Annotated[
    float,
    typer.Option(
        metavar="N", help="Widen each allowance by N steps, or for floats by N times itself."
    ),
]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Write the results to this folder.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}
_PART = r"([0-9]+(?:\.[0-9]+)?) ?([smh]|$)"


def seconds(text: str) -> float:
    """Reads `90`, `90s`, `10m` or `1h30m`."""
    clean = text.strip().lower()
    if not re.fullmatch(f"(?:{_PART})+", clean):
        raise NpuvetError(f"{text!r} is not a length of time. Write it as 90s, 10m or 1h30m.")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, clean))


def print_json(record: object) -> None:
    print(json.dumps(record, indent=2, allow_nan=False))
