"""Text from users and drivers: read from their files, and laid out in lines and columns."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from npuvet.errors import NpuvetError
from npuvet.files import readable
from npuvet.printable import printable

_MOST_CHARACTERS = 1 << 27  # a million cases


def hanging(line: str, indent: str = "") -> str:
    """Printable, with any further lines that it holds set in under the first."""
    under = " " * (len(indent) + len(line) - len(line.lstrip(" ")) + 2)
    return indent + printable(line.rstrip("\n")).replace("\n", f"\n{under}")


def columns(rows: Iterable[Sequence[str]], figures: slice) -> Iterator[str]:
    """A table whose `figures` are set right. Long names in its last column do not widen it."""
    cells = [[printable(cell, one_line=True) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    right = range(len(widths))[figures]
    for row in cells:
        pairs = enumerate(zip(row, widths, strict=True))
        yield "  ".join(x.rjust(n) if at in right else x.ljust(n) for at, (x, n) in pairs).rstrip()


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    with readable(path), path.open(encoding="utf-8-sig") as file:
        text = file.read(_MOST_CHARACTERS + 1)
    if len(text) > _MOST_CHARACTERS:
        raise NpuvetError(f"{path} is past the limit of 128 MiB.")
    if "\0" in text:
        raise NpuvetError(f"{path} holds NUL bytes, as UTF-16 does. Save it as UTF-8.")
    return enumerate(map(str.strip, text.split("\n")), start=1)
