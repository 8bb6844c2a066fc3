"""The subcommands of `npuvet`."""

import importlib
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from npuvet.cli.groups import expanded
from npuvet.version import __version__

# Each is a module with a function of the same name.
_BY_JOB = {
    "Test a driver or a compiler": ("ops", "fuzz", "kernel", "shrink", "case"),
    "Test your own model": ("check", "accuracy", "run", "inspect", "split"),
    "Load it and time it": ("soak", "bench"),
    "Read the results": ("report",),
    "Set a target up": ("targets", "conform", "simulator", "emulator"),
}
COMMANDS = tuple(name for names in _BY_JOB.values() for name in names)
FRONT_ENDS = ("teflon", "dpu_mt", "nbg_runner", "stm32")


class _Commands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, COMMANDS))
        for job, names in {**_BY_JOB, "Move over": ("compat",)}.items():
            commands = {name: self.commands[name] for name in names if name in self.commands}
            rows = [(x.ljust(width), own.get_short_help_str(66)) for x, own in commands.items()]
            with formatter.section(job):
                formatter.write_dl(rows)


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = self.make_parser(ctx).parse_args(list(args))[2]
        if sum(each.name == "target" and not each.multiple for each in given) > 1:
            warning = "only the last --target counts here. `npuvet bench` compares several."
            print(f"npuvet: warning: {warning}", file=sys.stderr)
        return super().parse_args(ctx, args)

    def get_params(self, ctx: Any) -> list[Any]:
        return [*super().get_params(ctx), *[_HELP_ALL] * bool(self._headed)]

    @property
    def _headed(self) -> list[Any]:
        return [each for each in self.params if getattr(each, "rich_help_panel", None)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Options that many commands share are only named, unless all help is asked for."""
        names: dict[str, list[str]] = {}
        for each in () if ctx.meta.get(_HELP_ALL) else self._headed:
            names.setdefault(each.rich_help_panel, []).append(each.opts[0])
            each.hidden = True
        super().format_options(ctx, formatter)
        if names:
            with formatter.section("More options"):
                formatter.write_dl([(title, " ".join(each)) for title, each in names.items()])


def _help_all(ctx: Any, _: object, wanted: bool) -> None:
    if wanted:
        ctx.meta[_HELP_ALL] = True
        print(ctx.get_help())
        raise typer.Exit


_HELP_ALL = TyperOption(
    param_decls=["--help-all"],
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_help_all,
    help="Describe the options below too.",
)


def application(wanted: str = "") -> typer.Typer:
    """Has only the `wanted` command, if that is one: Typer prepares all that it is given."""
    app = typer.Typer(
        cls=_Commands,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_npuvet)
    for name in [wanted] if wanted in COMMANDS else COMMANDS:
        app.command(cls=_Command)(_command("npuvet.cli", name))
    if wanted not in COMMANDS:
        app.add_typer(_compat(), name="compat")
    return app


def _compat() -> typer.Typer:
    """Stand in for a program that npuvet replaces.

    Example: npuvet compat dpu-mt model.xmodel subgraph_0 4
    """
    compat = typer.Typer(no_args_is_help=True, help=_compat.__doc__)
    for name in FRONT_ENDS:
        settings = {"ignore_unknown_options": name == "teflon"}  # it reads gtest's flags itself
        compat.command(cls=_Command, context_settings=settings)(_command("npuvet.cli.compat", name))
    return compat


def _command(package: str, name: str) -> Callable[..., None]:
    return expanded(getattr(importlib.import_module(f"{package}.{name}"), name))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"npuvet {__version__}")
        raise typer.Exit


def _npuvet(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Prove a neural-network accelerator right or wrong against exact arithmetic.

    Exit status: 0 if all was as expected; 1 if the target was wrong, crashed, hung or changed;
    2 for bad usage or input, a target that cannot start, or nothing tested.

    Example: npuvet ops --target delegate:path=libteflon.so
    """
