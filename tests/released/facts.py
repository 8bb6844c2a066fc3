"""Describes an interface as lines of `subject: fact`, and tells which released ones were broken.

The facts are worded so that a compatible change only adds lines.
"""

import dataclasses
import enum
import functools
import inspect
import re
import typing
from pathlib import Path

HERE = Path(__file__).parent

_REQUIRED = "requires "
# It is no result, but an argument's cache of the file as npuvet's readers hold it.
_OPAQUE = ("Reference.model",)
# What a command's results hold under these keys is the same on every machine.
_STEADY = re.compile(
    r"(^|\.)(format|command|case|cases|shrunk|verdict|observed|ok|op|op_index|first_wrong_op|dtype"
    r"|shape|precision|tolerance|no_fallback|device_lost|cut_off|mismatches|kind|macs|\w*digest"
    r"|reproducer|culprit|files|counts\.[\w-]+|mismatch\.(index|low|high|total))(\[\])*$"
)


def stored(name):
    return set((HERE / "facts" / f"{name}.txt").read_text().splitlines())


def broken(released, now):
    """The released facts that are lost, and the new demands on what was released."""
    subjects = {_split(fact)[0] for fact in released}
    lost = {fact for fact in released - now if not _split(fact)[1].startswith(_REQUIRED)}
    demands = {
        fact
        for fact in now - released
        if _split(fact)[0] in subjects and _split(fact)[1].startswith(_REQUIRED)
    }
    return sorted([*(f"no longer: {x}" for x in lost), *(f"new: {x}" for x in demands)])


def _split(fact):
    return fact.split(": ", 1)


def of_package(package, names):
    """A class that is not among `names` is described under the attribute that hands it out."""
    exported = {name: getattr(package, name) for name in names if name in package.__all__}
    return set(_Package(package.__name__, exported).facts())


class _Package:
    def __init__(self, name, exported):
        self._name, self._exported = name, exported
        self._classes = {value: name for name, value in exported.items() if inspect.isclass(value)}

    def facts(self):
        for name, value in self._exported.items():
            yield f"{name}: is exported"
            if inspect.isclass(value):
                yield from self._of_class(name, value, (value,))
            elif callable(value):
                yield from self._of_function(name, value, ())

    def _of_class(self, subject, kind, within):
        for base in kind.__mro__[1:-1]:
            if base in self._classes or base.__module__ == "builtins":
                yield f"{subject}: derives from {self._classes.get(base, base.__name__)}"
        if issubclass(kind, enum.Enum):
            for name, member in kind.__members__.items():
                yield f"{subject}.{name}: equals {member.value!r}"
                yield from (f"{subject}.{x}: can be read" for x in vars(member) if x[0] != "_")
        elif inspect.isfunction(kind.__init__):
            yield from _of_parameters(f"{subject}()", inspect.signature(kind))
        if dataclasses.is_dataclass(kind):
            hints = typing.get_type_hints(kind)
            for field in dataclasses.fields(kind):
                if not field.name.startswith("_"):
                    yield f"{subject}.{field.name}: can be read"
                    yield from self._of_hint(f"{subject}.{field.name}", hints[field.name], within)
                if field.default_factory is not dataclasses.MISSING:
                    yield f"{subject}(): {field.name} defaults to {_plain(field.default_factory())}"
        for name, member in self._members(kind):
            if isinstance(member, property | functools.cached_property):
                getter = member.fget if isinstance(member, property) else member.func
                yield f"{subject}.{name}: can be read"
                yield from self._of_hint(f"{subject}.{name}", _returned(getter), within)
            elif inspect.isroutine(member):
                yield from self._of_function(f"{subject}.{name}", getattr(kind, name), within)
            else:
                yield f"{subject}.{name}: equals {_plain(member)}"

    def _members(self, kind):
        """The public ones that the package wrote, less fields and an enum's members."""
        fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        told = {*(field.name for field in fields), *getattr(kind, "__members__", ())}
        own = (base for base in reversed(kind.__mro__) if self._is_own(base))
        members = {name: member for base in own for name, member in vars(base).items()}
        return [(name, x) for name, x in members.items() if name[0] != "_" and name not in told]

    def _of_function(self, subject, function, within):
        yield from _of_parameters(f"{subject}()", inspect.signature(function))
        yield from self._of_hint(f"{subject}().result", _returned(function), within)

    def _of_hint(self, subject, hint, within):
        if subject in _OPAQUE:
            return
        if parts := typing.get_args(hint):
            for part in parts:
                yield from self._of_hint(subject, part, within)
        elif inspect.isclass(hint) and hint in self._classes:
            yield f"{subject}: holds {self._classes[hint]}"
        elif inspect.isclass(hint) and self._is_own(hint) and hint not in within:
            yield from self._of_class(subject, hint, (*within, hint))

    def _is_own(self, kind):
        return kind.__module__.partition(".")[0] == self._name


def _returned(function):
    """Only that hint is evaluated, since a parameter's may name what is imported for mypy alone."""
    function = inspect.unwrap(function)
    hint = function.__annotations__.get("return")
    return eval(hint, function.__globals__) if isinstance(hint, str) else hint


def _of_parameters(subject, signature):
    yield f"{subject}: can be called"
    parameters = [each for each in signature.parameters.values() if each.name != "self"]
    for place, each in enumerate(parameters, start=1):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{subject}: takes {each.kind.description} arguments"
            continue
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{subject}: takes {each.name} in place {place}"
        if each.kind is not each.POSITIONAL_ONLY:
            yield f"{subject}: takes {each.name} by keyword"
        if each.default is each.empty:
            yield f"{subject}: {_REQUIRED}{each.name}"
        elif repr(each.default) != "<factory>":
            yield f"{subject}: {each.name} defaults to {_plain(each.default)}"


def _plain(value):
    """Without the names of classes, and alike for 60 and 60.0."""
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return repr(str(value) if isinstance(value, Path) else value)


def of_command(subject, command):
    """Of a Click command and all under it, the hidden ones too."""
    return set(_of_command(subject, command))


def _of_command(subject, command):
    yield f"{subject}: is a command"
    for name in command.context_settings.get("help_option_names", ()):
        yield f"{subject}: gives help for {name}"
    if command.context_settings.get("ignore_unknown_options"):
        yield f"{subject}: takes unknown options as arguments"
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        names = [f"argument {arguments.index(each) + 1}"] if each in arguments else each.opts
        if each.required:
            yield f"{subject}: {_REQUIRED}{names[0]}"
        for name in (*names, *each.secondary_opts):
            yield from (f"{subject} {name}: {fact}" for fact in _of_parameter(each))
            yield from (f"{subject} {name}: is also {other}" for other in names if other != name)
    for name, inner in getattr(command, "commands", {}).items():
        yield from _of_command(f"{subject} {name}", inner)


def _of_parameter(parameter):
    if getattr(parameter, "is_flag", False):
        yield "is a switch"
    else:
        values = ["whole numbers", "fractions", "text"]
        widest = next((n for n, x in enumerate(("int", "float")) if x in parameter.type.name), 2)
        count = "any number" if parameter.nargs < 0 else parameter.nargs
        yield f"has arity {count}"
        yield from (f"takes {kind}" for kind in values[: widest + 1])
    if parameter.multiple:
        yield "can be repeated"
    if not parameter.required:
        yield f"defaults to {_plain(parameter.default)}"
    variables = parameter.envvar or []
    yield from (f"reads {x}" for x in ([variables] if isinstance(variables, str) else variables))


def of_targets(statuses):
    """From the `targets` of `npuvet targets --json`."""
    found = set()
    for status in statuses:
        name, (required, _, optional) = status["name"], status["usage"].partition("[")
        found.add(f"{name}: gets its cases as {status['formats'][0]}")
        found |= {f"{name}: takes the format {each}" for each in status["formats"]}
        found |= {f"{name}: takes {key}=" for key in re.findall(r"(\w+)=", required + optional)}
        found |= {f"{name}: {_REQUIRED}{key}=" for key in re.findall(r"(\w+)=", required)}
    return found


def of_json(subject, value, path=""):
    """Each key, and its value too if that is steady."""
    if isinstance(value, dict) and not path.endswith("hardware"):
        inner = [of_json(subject, x, f"{path}.{key}".lstrip(".")) for key, x in value.items()]
    elif isinstance(value, list):
        inner = [of_json(subject, each, f"{path}[]") for each in value]
    elif _STEADY.search(path):
        return {f"{subject}: {path} is {_plain(value)}"}
    else:
        inner = []
    is_key = path and not path.endswith("[]")
    return set().union([f"{subject}: has {path}"] if is_key else [], *inner)
