"""GoogleTest's command line and output, as deqp-runner's `gtest-runner` reads them."""

import fnmatch
import itertools
import re
from collections.abc import Callable, Iterator, Sequence


def name_filter(text: str) -> Callable[[str], bool]:
    """Reads `POSITIVE[-NEGATIVE]`: each is patterns joined by `:`, with `*` and `?`."""
    positive, _, negative = text.partition("-")
    wanted, unwanted = _any_of(positive or "*"), _any_of(negative)
    return lambda name: wanted(name) and not unwanted(name)


def listing(names: Sequence[str]) -> Iterator[str]:
    """`Suite.Op/name` is listed as `Op/name`, under `Suite.`."""
    for suite, group in itertools.groupby(names, lambda name: name.partition(".")[0]):
        yield f"{suite}."
        yield from (f"  {name.partition('.')[2]}" for name in group)


def opening(name: str) -> str:
    return f"[ RUN      ] {name}"


def closing(word: str, name: str, seconds: float) -> str:
    label = {"OK": "      OK", "FAILED": " FAILED ", "SKIPPED": " SKIPPED"}[word]
    return f"[ {label} ] {name} ({seconds * 1000:.0f} ms)"


def _any_of(patterns: str) -> Callable[[str], bool]:
    # gtest-runner passes hundreds of plain names, for which a set is far quicker.
    plain = set(patterns.split(":"))
    wild = [
        re.compile(fnmatch.translate(pattern.replace("[", "[[]")))
        for pattern in plain
        if "*" in pattern or "?" in pattern
    ]
    return lambda name: name in plain or any(pattern.match(name) for pattern in wild)
