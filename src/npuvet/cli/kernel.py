"""`npuvet kernel`."""

from pathlib import Path
from typing import Annotated

import typer

import npuvet
from npuvet.cli import options
from npuvet.cli.ops import ops
from npuvet.cli.options import option
from npuvet.errors import NpuvetError
from npuvet.reports.text import printable


def kernel(
    spec: Annotated[
        Path, typer.Argument(metavar="SPEC", help="A .toml file, or with --init a .cl file.")
    ],
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="ID", help="Cases to run, in place of the sweep.")
    ] = None,
    init: Annotated[bool, option("--init", help="Write a first spec, and run nothing.")] = False,
    op: Annotated[
        str, typer.Option(metavar="NAME", help="With --init, the op that the kernels compute.")
    ] = "fully_connected",
    target: Annotated[
        str, typer.Option("--target", "-t", metavar="opencl[:key=value,...]", help="The device.")
    ] = "opencl",
    oclgrind: Annotated[
        bool, option("--oclgrind", help="Look for stray reads and races too, in Oclgrind.")
    ] = False,
    pattern: Annotated[
        str | None, option("-k", metavar="REGEX", help="Only the cases whose id has a match.")
    ] = None,
    seed: Annotated[int, option(metavar="N", help="Draw other cases from the sweep.")] = 0,
    list_only: Annotated[bool, option("--list", help="Print the ids and run nothing.")] = False,
    precision: options.Precision = options.PRECISION,
    tolerance: options.Tolerance = 0,
    no_fallback: options.NoFallback = False,
    baseline: options.Baseline = None,
    skips: options.Skips = None,
    flakes: options.Flakes = None,
    jobs: Annotated[
        int | None, option("--jobs", "-j", metavar="N", help="Agents at a time.")
    ] = None,
    fail_fast: options.FailFast = False,
    shrink: Annotated[str, typer.Option(metavar="TIME", help="For the smallest cases.")] = "10s",
    timeout: options.Timeout = options.TIMEOUT,
    python: options.Python = None,
    on: options.On = None,
    env: options.Env = None,
    recover: options.Recover = None,
    out: Annotated[
        Path | None, option(metavar="DIR", help="For the results, or with --init the spec's file.")
    ] = None,
    resume: options.Resume = False,
    as_json: options.Json = False,
) -> None:
    """Test your own OpenCL kernel, as its spec describes it.

    This is `npuvet ops --target opencl:spec=SPEC`, which has a few more options.

    Example: npuvet kernel examples/dense.toml --oclgrind
    """
    given = dict(locals())
    if init:
        written = str(npuvet.write_kernel_spec(spec, op=op, out=out))
        if as_json:
            options.print_json({"files": [written]})
        else:
            print(printable(f"Wrote {written}. Fill in each TODO, and give it to `npuvet kernel`."))
        return
    own = ("spec", "init", "op", "oclgrind", "target")
    passed_on = {name: value for name, value in given.items() if name not in own}
    ops(target=_with_spec(target, spec, oclgrind), **passed_on)


def _with_spec(target: str, spec: Path, oclgrind: bool) -> str:
    from npuvet.jobs.standard import COMMA
    from npuvet.link.spec import TargetSpec

    device = TargetSpec.parse(target)
    if device.name != "opencl":
        raise NpuvetError("a kernel runs on the target opencl, as in opencl:platform=1,device=gpu.")
    settings = {"oclgrind": "yes"} if oclgrind else {}
    settings = {**settings, **dict(device.options), "spec": str(spec).replace(",", COMMA)}
    return str(TargetSpec(device.name, tuple(settings.items())))
