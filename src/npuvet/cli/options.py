"""The options that mean the same in every command."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import npuvet
from npuvet.cli.groups import OptionGroup
from npuvet.errors import NpuvetError

TIMEOUT, PRECISION, CACHE_MEGABYTES = 60.0, "fp32", 4096
_WHERE, _COMPILING = "Where it runs", "Compiling"


def option(*names: str, metavar: str | None = None, help: str, under: str | None = None) -> Any:
    """`--help` only names an option that is `under` a heading, and `--help-all` describes it."""
    return typer.Option(
        *names, metavar=metavar, help=help, show_default=False, rich_help_panel=under
    )


def target_option(help: str, *, show_default: bool = False) -> Any:
    return typer.Option("--target", "-t", metavar="TARGET", help=help, show_default=show_default)


Target = Annotated[str, target_option("What to test: see `npuvet targets`.", show_default=True)]
FailFast = Annotated[bool, option("--fail-fast", help="Stop at the first unexpected result.")]
Resume = Annotated[bool, option("--resume", help="Go on with the run in --out.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Write the results to this folder.")]
Json = Annotated[bool, typer.Option("--json", help="Print only one JSON object on stdout.")]
Cluster = Annotated[str | None, option(metavar="ADDRESS", help="Run it on this Dask cluster.")]
Cache = Annotated[
    Path | None, option(metavar="DIR", help="Keep the reference's values here, for later runs.")
]
CacheSize = Annotated[float, typer.Option(metavar="MB", help="The cache's limit.")]

_UNITS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600}
_PART = r"([0-9]+(?:\.[0-9]+)?|\.[0-9]+) ?(ms|[smh]|$)"


def seconds(text: str) -> float:
    """Reads `90`, `500ms`, `90s`, `10m` or `1h30m`."""
    clean = text.strip().lower()
    if not re.fullmatch(f"(?:{_PART})+", clean):
        raise NpuvetError(f"{text!r} is not a length of time. Write it as 90s, 10m or 1h30m.")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, clean))


def percent(text: str) -> float:
    try:
        return float(text.strip().removesuffix("%"))
    except ValueError:
        raise NpuvetError(f"{text!r} is not a percentage. Write it as 10%.") from None


@dataclass(frozen=True)
class Where:
    """Where the target runs, and how long it may take."""

    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="The limit for one load or one inference.")
    ] = TIMEOUT
    python: Annotated[
        str | None,
        option(metavar="PATH", help="The Python that holds the target's runtime.", under=_WHERE),
    ] = None
    on: Annotated[
        list[str] | None,
        option("--on", metavar="ssh://HOST", help="Run the target on this board.", under=_WHERE),
    ] = None
    env: Annotated[
        list[str] | None,
        option("--env", metavar="NAME=VALUE", help="Set this for the runtime.", under=_WHERE),
    ] = None
    recover: Annotated[
        str | None,
        option(
            metavar="COMMAND", help="Run this to power-cycle a hung board, {host}.", under=_WHERE
        ),
    ] = None
    emulate: Annotated[
        str | None,
        option(metavar="CORE", help="Run the target under QEMU, as in cortex-a53.", under=_WHERE),
    ] = None
    compiler_python: Annotated[
        str | None,
        option(
            metavar="PATH", help="The Python that holds the target's compiler.", under=_COMPILING
        ),
    ] = None
    compile_timeout: Annotated[
        float | None,
        option(
            metavar="SECONDS", help="The limit for one compilation: 10 timeouts.", under=_COMPILING
        ),
    ] = None
    compile_cache_size: Annotated[
        float,
        typer.Option(
            metavar="MB",
            help="The limit for kept compilations. 0 keeps none.",
            rich_help_panel=_COMPILING,
        ),
    ] = 2048

    @property
    def lab(self) -> "npuvet.Lab":
        for setting in self.env or ():
            if "=" not in setting:
                raise NpuvetError(f"{setting[:80]!r} has no value. Write --env NAME=VALUE.")
        variables = dict(setting.split("=", 1) for setting in self.env or ())
        return npuvet.Lab(
            on=self.on or (),
            env=variables,
            recover=self.recover,
            emulate=self.emulate,
            compiler_python=self.compiler_python,
            compile_timeout=self.compile_timeout,
            compile_cache_megabytes=self.compile_cache_size,
        )

    @property
    def keywords(self) -> dict[str, Any]:
        """As every job takes them."""
        return {"python": self.python, "lab": self.lab, "timeout": self.timeout}

    def to_repeat(self, target: str | None, criteria: "npuvet.Criteria") -> list[str]:
        """The options that are not at their defaults, as words of a command. Each result has its
        own board."""
        settings = {
            "--target": (target, None),
            "--python": (self.python, None),
            "--emulate": (self.emulate, None),
            "--compiler-python": (self.compiler_python, None),
            "--compile-timeout": (self.compile_timeout, None),
            "--precision": (criteria.precision, PRECISION),
            "--tolerance": (criteria.tolerance, 0),
            "--timeout": (self.timeout, TIMEOUT),
        }
        changed = {name: value for name, (value, default) in settings.items() if value != default}
        pairs = [*changed.items(), *(("--env", setting) for setting in self.env or ())]
        words = [word for name, value in pairs for word in (name, str(value))]
        return words + ["--hybrid"] * criteria.hybrid


Precision = Annotated[
    str, typer.Option(metavar="NAME", help="Judge floats as fp32, fp16, bf16 or tf32.")
]
Tolerance = Annotated[
    float,
    typer.Option(
        metavar="N", help="Widen each allowance by N steps, or for floats by N times itself."
    ),
]


def _criteria(
    precision: Precision = PRECISION,
    tolerance: Tolerance = 0,
    no_fallback: Annotated[
        bool, option("--no-fallback", help="Fail if the device leaves anything to the CPU.")
    ] = False,
    baseline: Annotated[
        Path | None,
        option(metavar="PATH", help="Known results: an earlier --out, or a fails file."),
    ] = None,
    skips: Annotated[
        Path | None, option(metavar="FILE", help="Patterns of ids not to run.")
    ] = None,
    flakes: Annotated[
        Path | None, option(metavar="FILE", help="Patterns of ids known to flake.")
    ] = None,
    hybrid: Annotated[
        bool, option("--hybrid", help="Allow quantizing floats that meet integer weights.")
    ] = False,
) -> "npuvet.Criteria":
    return npuvet.Criteria(
        precision=precision,
        tolerance=tolerance,
        no_fallback=no_fallback,
        baseline=baseline,
        skips=skips,
        flakes=flakes,
        hybrid=hybrid,
    )


_LISTS = ("baseline", "skips", "flakes")
ModelCriteria = Annotated["npuvet.Criteria", OptionGroup(_criteria)]
Criteria = Annotated["npuvet.Criteria", OptionGroup(_criteria, without=["hybrid"])]
LoadCriteria = Annotated["npuvet.Criteria", OptionGroup(_criteria, without=_LISTS)]
Allowance = Annotated[
    "npuvet.Criteria", OptionGroup(_criteria, without=("no_fallback", "hybrid", *_LISTS))
]
Boards = Annotated[Where, OptionGroup(Where)]
BoardsWithoutRecovery = Annotated[Where, OptionGroup(Where, without=["recover"])]


def is_new_mesa(age: str) -> bool:
    if age.lower() not in ("old", "new"):
        raise NpuvetError("--mesa is old or new.")
    return age.lower() == "new"


def print_json(record: object) -> None:
    print(json.dumps(record, indent=2, allow_nan=False))
