"""Reads `--target NAME[:key=value,...]`."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path

from npuvet.device import targets
from npuvet.device.target import Target
from npuvet.errors import NpuvetError
from npuvet.formats import DEFAULT, FORMATS
from npuvet.formats.format import Format
from npuvet.link import plugins


@dataclass(frozen=True)
class TargetSpec:
    name: str
    options: tuple[tuple[str, str], ...] = ()
    plugin: plugins.Plugin | None = None

    @classmethod
    def parse(cls, text: str) -> TargetSpec:
        name, _, rest = text.partition(":")
        bare = cls.named(name.strip())
        name, kind = bare.name, bare.kind
        options: dict[str, str] = {}
        # A command's own words may hold commas.
        between = f",(?= *(?:{'|'.join(_keys(kind))}) *=)" if name == "command" else ","
        for item in filter(str.strip, re.split(between, rest)):
            key, equals, value = (part.strip() for part in item.partition("="))
            if not key or not equals:
                problem = f"{item!r} is not key=value"
            elif key in options:
                problem = f"{key} is given twice"
            elif kind.optional is not None and key not in _keys(kind):
                problem = f"{name} has no option {key!r}"
            else:
                options[key] = value
                continue
            raise NpuvetError(f"{problem}. Write the target as {usage(kind)}")
        for key in kind.required:
            if not options.get(key):
                raise NpuvetError(f"{name} needs {key}=. Write the target as {usage(kind)}")
        spec = replace(bare, options=tuple(options.items()))
        if spec._format_name not in kind.formats:
            raise NpuvetError(f"{name} takes format={' or '.join(kind.formats)}.")
        return spec

    @classmethod
    def named(cls, name: str) -> TargetSpec:
        """With no options. A built-in target goes before a package's of the same name."""
        if name.lower().endswith(".py"):
            return cls(name, (), plugins.from_file(name, Path(name).expanduser()))
        if (name := name.lower()) in targets.NAMES:
            return cls(name)
        if name in plugins.installed():
            return cls(name, (), plugins.from_package(name))
        raise NpuvetError(
            f"there is no target {name!r}. Choose from {', '.join(names())}, or give a .py file."
        )

    @property
    def cpu_runtime(self) -> str:
        """The runtime whose own CPU kernels it runs, if it does. Those may be a reference too."""
        provider = dict(self.options).get("provider", "cpu")
        return self.name if provider.lower().startswith("cpu") else ""

    @property
    def format(self) -> Format:
        """The model format in which it gets its cases."""
        return FORMATS[self._format_name]

    @property
    def _format_name(self) -> str:
        first, *others = self.kind.formats
        return dict(self.options).get("format", first) if others else first

    @classmethod
    def for_cases(cls, text: str | None) -> TargetSpec:
        spec = cls.parse(text or DEFAULT.target)
        if not spec.format.suite:
            raise NpuvetError(
                f"{spec.name} runs only models that its vendor's tools have compiled, and no "
                "generated case. Give one to `npuvet check`, `soak` or `bench`."
            )
        return spec

    @classmethod
    def for_model(cls, text: str | None, format: Format) -> TargetSpec:
        """The target for a model file: the one named, or else the format's own."""
        spec = cls.parse(text or format.target)
        is_open = format.name in spec.kind.formats and "format" not in dict(spec.options)
        if spec.format != format and is_open:
            return replace(spec, options=(*spec.options, ("format", format.name)))
        return spec

    @property
    def kind(self) -> type[Target]:
        return self.plugin.kind if self.plugin else targets.built_in(self.name)

    @property
    def via_float(self) -> bool:
        """Whether it may compute quantized ops in floats."""
        return self.format.via_float or self.kind.via_float

    def __str__(self) -> str:
        return ":".join(filter(None, (self.name, ",".join(map("=".join, self.options)))))


def names() -> list[str]:
    return list(dict.fromkeys([*targets.NAMES, *plugins.installed()]))


def _keys(kind: type[Target]) -> tuple[str, ...]:
    return (*kind.required, *(kind.optional or ()))


def usage(kind: type[Target]) -> str:
    """How a target is written, as in `delegate:path=PATH[,key=value...]`."""
    required = ",".join(f"{key}={key.upper()}" for key in kind.required)
    optional = ",".join(f"{key}={key.upper()}" for key in kind.optional or ())
    if kind.optional is None:
        optional = "key=value..."
    text = f"{kind.name}:{required}" if required else kind.name
    return f"{text}[{',' if required else ':'}{optional}]" if optional else text
