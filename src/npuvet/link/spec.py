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
        for item in filter(str.strip, re.split(_between(kind, rest), rest)):
            key, equals, value = (part.strip() for part in item.partition("="))
            if not key or not equals:
                problem = f"{item!r} is not key=value"
            elif key in options:
                problem = f"{key} is given twice"
            elif kind.optional is not None and key not in _keys(kind):
                problem = f"{name} has no option {key!r}"
            else:
                options[key] = value.replace("\\,", ",")
                continue
            raise NpuvetError(f"{problem}. Write the target as {usage(kind)}")
        for key in kind.required:
            if not options.get(key):
                raise NpuvetError(f"{name} needs {key}=. Write the target as {usage(kind)}")
        spec = replace(bare, options=tuple(options.items()))
        if spec._format_name not in spec.formats:
            raise NpuvetError(f"{name} takes format={' or '.join(spec.formats)}.")
        return spec

    @classmethod
    def named(cls, name: str) -> TargetSpec:
        """With no options. A built-in target goes before a package's of the same name."""
        if name in plugins.SERVED:
            return cls(name, (), plugins.SERVED[name])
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
        return self.name if self.is_cpu else ""

    @property
    def is_cpu(self) -> bool:
        return self.kind.is_cpu(dict(self.options))

    @property
    def format(self) -> Format:
        """The model format in which it gets its cases."""
        return FORMATS[self._format_name]

    @property
    def formats(self) -> tuple[str, ...]:
        return self.kind.formats_with(dict(self.options))

    @property
    def is_in_process(self) -> bool:
        return bool(self.plugin and self.plugin.is_in_process)

    @property
    def compiles(self) -> bool:
        return self.kind.compiles(dict(self.options))

    @property
    def fixes_sizes(self) -> bool:
        return self.kind.fixes_sizes(dict(self.options))

    def require_runs(self) -> None:
        if not self.kind.runs:
            raise NpuvetError(
                f"{self.name} only compiles, and cannot run a model. "
                f"`npuvet inspect MODEL -t {self.name}` shows what it makes of one."
            )

    @property
    def _format_name(self) -> str:
        first, *others = self.formats
        return dict(self.options).get("format", first) if others else first

    @classmethod
    def for_cases(cls, text: str | None) -> TargetSpec:
        spec = cls.parse(text or DEFAULT.target)
        if spec.format.is_source_code:
            raise NpuvetError(
                f"{spec.name} runs generated cases only with a generator of C. Name one in "
                f"--target, as in '{spec.name}:compile=tool {{model}} -o {{folder}}/model.c'"
            )
        if spec.plugin and not spec.plugin.has_formats:
            raise NpuvetError(
                f"{spec.name} must say in which format it takes cases. Give it an attribute such "
                'as FORMATS = ["onnx"].'
            )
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
        is_open = format.name in spec.formats and "format" not in dict(spec.options)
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
        between = _between(self.kind, ",".join(map("=".join, self.options)))
        items = (f"{key}=" + re.sub(between, r"\\,", value) for key, value in self.options)
        return ":".join(filter(None, (self.name, ",".join(items))))


def names() -> list[str]:
    return list(dict.fromkeys([*targets.NAMES, *plugins.installed()]))


def _between(kind: type[Target], text: str) -> str:
    """The pattern of a comma that ends an option: one before `key=`, with no backslash before it.

    A program's words may hold that too, so beside those only the target's own keys count.
    """
    key = r"[^,=\"'{}\[\]:]+" if kind.optional is None else r"\w[\w.-]*"
    if kind.optional is not None and re.search("(?:^|,) *(?:run|compile) *=", text):
        key = "|".join(_keys(kind))
    return rf"(?<!\\),(?=[ ,]*(?:(?:{key}) *=|$))"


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
