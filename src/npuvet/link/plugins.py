"""Finds a user's target and reads what it declares, without running any of it on the host."""

from __future__ import annotations

import ast
import functools
import importlib.util
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path

from npuvet.device.plugin import Plugged, PluggedCompiler
from npuvet.device.target import Target
from npuvet.errors import NpuvetError
from npuvet.formats import FORMATS

GROUP = "npuvet.targets"

_MOST_BYTES = 1 << 20
_FORMATS = tuple(name for name, each in FORMATS.items() if each.takes_plugins)
_SWITCHES = ("THREADS", "VIA_FLOAT", "FREE_AXES", "TAKES_FILES")


@dataclass(frozen=True, repr=False)
class Plugin:
    name: str
    source: str
    is_in_process: bool = False
    has_formats: bool = True
    """Whether it has said which formats it takes."""

    @property
    def kind(self) -> type[Target]:
        return _kind(self)


SERVED: dict[str, Plugin] = {}
"""By name, the targets that run in this very process."""


def from_file(name: str, path: Path) -> Plugin:
    try:
        if path.stat().st_size > _MOST_BYTES or not path.is_file():
            raise NpuvetError(f"the target {path} is not a Python file of up to 1 MiB.")
        plugin = Plugin(name, importlib.util.decode_source(path.read_bytes()))
        _ = plugin.kind
    except OSError as error:
        raise NpuvetError(f"cannot read {path}: {error.strerror}.") from None
    except (SyntaxError, ValueError, RecursionError) as error:
        raise NpuvetError(f"cannot read {path} as Python: {error}.") from None
    return plugin


@functools.cache
def installed() -> dict[str, str]:
    """The module of each target that a package offers."""
    from importlib.metadata import entry_points  # which is slow, and seldom needed

    return {entry.name.lower(): entry.module for entry in entry_points(group=GROUP)}


def from_package(name: str) -> Plugin:
    """`find_spec` would import the packages above the module, and with them perhaps a runtime."""
    module = installed()[name]
    top, *parts = module.split(".")
    found = importlib.util.find_spec(top)
    for part in parts:
        folders = list(found.submodule_search_locations or ()) if found else []
        found = PathFinder.find_spec(part, folders)
    if not found or not found.origin:
        raise NpuvetError(f"the target {name} names the module {module}, which is not there.")
    return from_file(name, Path(found.origin))


@functools.lru_cache(256)
def _kind(plugin: Plugin) -> type[Target]:
    tree = ast.parse(plugin.source, plugin.name)
    formats = _declared(plugin, tree, "FORMATS")
    if (
        not isinstance(formats, list | tuple)
        or not formats
        or any(x not in _FORMATS for x in formats)
    ):
        raise NpuvetError(
            f'{plugin.name} needs a line such as FORMATS = ["onnx"], from {", ".join(_FORMATS)}.'
        )
    attributes: dict[str, object] = {
        "name": plugin.name,
        "summary": (ast.get_docstring(tree) or "a plug-in").partition("\n")[0],
        "formats": tuple(formats),
        **{key.lower(): bool(_declared(plugin, tree, key)) for key in _SWITCHES},
    }
    if _has_compile_stage(tree):
        names = {x.id for x in ast.walk(tree) if isinstance(x, ast.Name)}
        names |= {getattr(x, "asname", None) or getattr(x, "name", "") for x in ast.walk(tree)}
        attributes |= {"compiler": PluggedCompiler, "runs": bool(names & {"Model", "*"})}
    return type("Plugin", (Plugged,), attributes)


def _has_compile_stage(tree: ast.Module) -> bool:
    """A function `compile` that the file calls itself is merely a part of its `Model`."""
    defined = any(isinstance(x, ast.FunctionDef) and x.name == "compile" for x in tree.body)
    return defined and not any(
        isinstance(x, ast.Name) and x.id == "compile" for x in ast.walk(tree)
    )


def _declared(plugin: Plugin, tree: ast.Module, name: str) -> object:
    for line in reversed(tree.body):
        match line:
            case ast.Assign([ast.Name(id=found)], value) | ast.AnnAssign(
                ast.Name(id=found), _, ast.expr() as value
            ) if found == name:
                try:
                    return ast.literal_eval(value)
                except (ValueError, TypeError):
                    raise NpuvetError(
                        f"{plugin.name}, line {line.lineno}: {name} must be a plain value, since "
                        "npuvet reads it without running the file."
                    ) from None
    return None
