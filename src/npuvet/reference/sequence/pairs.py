"""Finds the input that each output of state goes back to."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Mapping

from npuvet.errors import NpuvetError
from npuvet.formats.network import Edge

Named = Mapping[str, Edge]

_WORDS = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_SIDES = re.compile(
    "past|present|in(put)?|out(put)?|new|next|old|prev(ious)?|updated|initial|final|n"
)
# Without one of these, `audio_in` and `audio_out` would be taken for a pair.
_OF_STATE = re.compile("past|present|cache[ds]?|states?|memory|history|kv|h|c")
_LISTED = 12


def words(name: str) -> list[str]:
    name = re.sub(r"^([hc])[0n]$", r"\1", name.replace("key_values", ""))
    return [word.lower() for word in _WORDS.findall(name)]


def paired(
    inputs: Named, outputs: Named, given: Mapping[str, str], *, may_guess: bool
) -> dict[str, str]:
    """By output. The user's pairs come first, then names, and only failing both shapes.

    Raises NpuvetError, with the choices, where none of those settles it.
    """
    pairs = _given(inputs, outputs, given)
    free = {name: edge for name, edge in inputs.items() if name not in pairs.values()}
    left = {name: edge for name, edge in outputs.items() if name not in pairs}
    by_key: dict[tuple[str, ...], list[str]] = {}
    for name in filter(_is_state, free):
        by_key.setdefault(_key(name), []).append(name)
    named = {x: by_key.get(_key(x), []) * _is_state(x) for x in left}
    choices = {x: [y for y in names if _fits(left[x], free[y])] for x, names in named.items()}
    if not pairs and may_guess and not any(choices.values()):
        choices = {x: [y for y in free if _is_alike(left[x], free[y])] for x in left}
        if not any(choices.values()):
            raise NpuvetError(
                "it has no state for --steps: no output is like an input. A language model must be "
                "exported with its cache, as optimum's task text-generation-with-past does."
            )
        # Something must go in, and something come out.
        if all(choices.values()) or free.keys() <= {y for x in choices.values() for y in x}:
            raise _ambiguous(choices)
    taken = [name for names in choices.values() for name in names]
    if doubtful := {
        x: y for x, y in choices.items() if len(y) > 1 or (y and taken.count(y[0]) > 1)
    }:
        raise _ambiguous(doubtful)
    pairs |= {name: names[0] for name, names in choices.items() if names}
    for name in free:
        own = set(words(name))
        is_cache = own & {"past", "cache", "kv"} and len(free[name].shape or ()) > 2
        if is_cache and name not in taken and not own & {"encoder", "cross", "mask"}:
            fitting = {x: [name] for x in left if x not in pairs and _fits(left[x], free[name])}
            if fitting:
                raise _ambiguous(fitting)
    return {name: pairs[name] for name in outputs if pairs.get(name)}


def _given(inputs: Named, outputs: Named, given: Mapping[str, str]) -> dict[str, str]:
    """A `*` stands for the same text on both sides, and a number for a place."""
    pairs: dict[str, str] = {}
    for source, goal in given.items():
        pattern = re.escape(_by_place(source, outputs)).replace(r"\*", "(.*)", 1)
        matches = list(filter(None, (re.fullmatch(pattern, name) for name in outputs)))
        if not matches:
            raise NpuvetError(f"--carry names no output {source!r}. It has {_listed(outputs)}.")
        for match in matches:
            name = _by_place(goal, inputs).replace("*", "".join(match.groups()))
            if name and name not in inputs:
                raise NpuvetError(f"--carry names no input {name!r}. It has {_listed(inputs)}.")
            if name and name in pairs.values():
                raise NpuvetError(f"--carry gives the input {name!r} two outputs.")
            if name and not _fits(edge := outputs[match[0]], inputs[name]):
                raise NpuvetError(
                    f"--carry cannot take {match[0]} {edge.describe()} to {name} "
                    f"{inputs[name].describe()}: their types, scales or shapes differ."
                )
            pairs[match[0]] = name
    return pairs


def _by_place(word: str, edges: Named) -> str:
    places = dict(zip(map(str, range(len(edges))), edges, strict=True))
    return word if word in edges else places.get(word, word)


def _is_state(name: str) -> bool:
    return any(map(_OF_STATE.fullmatch, words(name))) and _key(name) != ("hidden", "states")


def _key(name: str) -> tuple[str, ...]:
    """What the names of an output and of its input have in common."""
    return tuple(x for x in words(name) if not _SIDES.fullmatch(x))


def _differences(output: Edge, edge: Edge) -> int:
    pairs = enumerate(zip(output.shape or (), edge.shape or (), strict=False))
    return sum(
        a != b and axis not in output.free and axis not in edge.free for axis, (a, b) in pairs
    )


def _fits(output: Edge, edge: Edge) -> bool:
    """A cache may come out longer or shorter than it went in."""
    ranks = {len(x.shape) for x in (output, edge) if x.shape is not None}
    is_typed = output.type == edge.type and output.quantization == edge.quantization
    return is_typed and len(ranks) < 2 and _differences(output, edge) < 2


def _is_alike(output: Edge, edge: Edge) -> bool:
    return _fits(output, edge) and not _differences(output, edge)


def _ambiguous(choices: Mapping[str, Iterable[str]]) -> NpuvetError:
    every = [shlex.quote(f"{x}={name}") for x, names in choices.items() for name in names]
    listed = "".join(f"\n  --carry {each}" for each in every[:_LISTED])
    more = f"\n  and {len(every) - _LISTED:,} more" * (len(every) > _LISTED)
    return NpuvetError(f"its names do not tell which outputs are state. Choose from:{listed}{more}")


def _listed(edges: Named) -> str:
    return ", ".join(list(edges)[:_LISTED]) + ", ..." * (len(edges) > _LISTED)
