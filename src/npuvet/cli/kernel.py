"""`npuvet kernel`."""

import inspect
from pathlib import Path
from typing import Annotated, Any

import typer

import npuvet
from npuvet.cli import options
from npuvet.cli.ops import ops
from npuvet.cli.options import option
from npuvet.errors import NpuvetError
from npuvet.printable import printable

_NOT_SHARED = ("pack", "target", "out", "suite")  # the spec is the suite


def kernel(
    spec: Annotated[
        Path, typer.Argument(metavar="SPEC", help="A .toml file, or with --init a .cl file.")
    ],
    init: Annotated[bool, option("--init", help="Write a first spec, and run nothing.")] = False,
    op: Annotated[
        str, typer.Option(metavar="NAME", help="With --init, the op that the kernels compute.")
    ] = "fully_connected",
    target: Annotated[
        str, options.target_option("The device, as in opencl:platform=1.", show_default=True)
    ] = "opencl",
    oclgrind: Annotated[
        bool, option("--oclgrind", help="Look for stray reads and races too, in Oclgrind.")
    ] = False,
    out: Annotated[
        Path | None, option(metavar="DIR", help="For the results, or with --init the spec's file.")
    ] = None,
    **others: Any,
) -> None:
    """Test your own OpenCL kernel, as its spec describes it.

    This is `npuvet ops --target opencl:spec=SPEC`, whose suite is the spec's sweep.

    \b
    Example:
      npuvet kernel dense.toml --oclgrind
    """
    if init:
        written = str(npuvet.write_kernel_spec(spec, op=op, out=out))
        if others["as_json"]:
            options.print_json({"files": [written]})
        else:
            print(printable(f"Wrote {written}. Fill in each TODO, and give it to `npuvet kernel`."))
        return
    ops(target=_with_spec(target, spec, oclgrind), suite=None, pack=None, out=out, **others)


def _take_the_options_of_ops() -> None:
    """Typer reads a command's options from its signature."""
    *own, _ = inspect.signature(kernel).parameters.values()
    shared = (x for x in inspect.signature(ops).parameters.values() if x.name not in _NOT_SHARED)
    kernel.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]


_take_the_options_of_ops()


def _with_spec(target: str, spec: Path, oclgrind: bool) -> str:
    from npuvet.link.spec import TargetSpec

    device = TargetSpec.parse(target)
    if device.name != "opencl":
        raise NpuvetError("a kernel runs on the target opencl, as in opencl:platform=1,device=gpu.")
    settings = {"oclgrind": "yes"} if oclgrind else {}
    settings = {**settings, **dict(device.options), "spec": str(spec)}
    return str(TargetSpec(device.name, tuple(settings.items())))
