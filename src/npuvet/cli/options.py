"""The options that mean the same in every command."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

import typer

import npuvet
from npuvet.errors import NpuvetError

TIMEOUT, PRECISION = 60.0, "fp32"


def option(*names: str, metavar: str | None = None, help: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


def target_option(help: str, *, show_default: bool = False) -> Any:
    return typer.Option("--target", "-t", metavar="TARGET", help=help, show_default=show_default)


Target = Annotated[str, target_option("What to test: see `npuvet targets`.", show_default=True)]
Python = Annotated[
    str | None, typer.Option(metavar="PATH", help="The Python that holds the target's runtime.")
]
On = Annotated[
    list[str] | None, option("--on", metavar="ssh://HOST", help="Run the target on this board.")
]
Env = Annotated[
    list[str] | None, option("--env", metavar="NAME=VALUE", help="Set this for the runtime.")
]
Recover = Annotated[
    str | None, option(metavar="COMMAND", help="Run this to power-cycle a hung board, {host}.")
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
NoFallback = Annotated[
    bool, option("--no-fallback", help="Fail if the device leaves anything to the CPU.")
]
Baseline = Annotated[
    Path | None, option(metavar="PATH", help="Known results: an earlier --out, or a fails file.")
]
Skips = Annotated[Path | None, option(metavar="FILE", help="Patterns of ids not to run.")]
Flakes = Annotated[Path | None, option(metavar="FILE", help="Patterns of ids known to flake.")]
FailFast = Annotated[bool, option("--fail-fast", help="Stop at the first unexpected result.")]
Resume = Annotated[bool, option("--resume", help="Go on with the run in --out.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Write the results to this folder.")]
Json = Annotated[bool, typer.Option("--json", help="Print only one JSON object on stdout.")]

_UNITS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600}
_PART = r"([0-9]+(?:\.[0-9]+)?|\.[0-9]+) ?(ms|[smh]|$)"


def seconds(text: str) -> float:
    """Reads `90`, `500ms`, `90s`, `10m` or `1h30m`."""
    clean = text.strip().lower()
    if not re.fullmatch(f"(?:{_PART})+", clean):
        raise NpuvetError(f"{text!r} is not a length of time. Write it as 90s, 10m or 1h30m.")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, clean))


def lab(on: list[str] | None, env: list[str] | None, recover: str | None = None) -> "npuvet.Lab":
    for setting in env or ():
        if "=" not in setting:
            raise NpuvetError(f"{setting[:80]!r} has no value. Write --env NAME=VALUE.")
    variables = dict(setting.split("=", 1) for setting in env or ())
    return npuvet.Lab(on=on or (), env=variables, recover=recover)


def to_repeat(
    target: str | None,
    python: str | None,
    env: list[str] | None,
    precision: str,
    tolerance: float,
    timeout: float,
) -> list[str]:
    """The options that are not at their defaults, as words of a command. Each result has its own
    board."""
    settings = {
        "--target": (target, None),
        "--python": (python, None),
        "--precision": (precision, PRECISION),
        "--tolerance": (tolerance, 0),
        "--timeout": (timeout, TIMEOUT),
    }
    changed = {name: value for name, (value, default) in settings.items() if value != default}
    pairs = [*changed.items(), *(("--env", setting) for setting in env or ())]
    return [word for name, value in pairs for word in (name, str(value))]


def print_json(record: object) -> None:
    print(json.dumps(record, indent=2, allow_nan=False))
