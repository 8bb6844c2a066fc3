"""Keeps text from users and drivers from acting on a terminal, on XML or on a shell."""

import os
import re
import urllib.parse

# Control characters but for tab and newline, marks that reorder text, and what XML forbids.
_UNSAFE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str, *, one_line: bool = False) -> str:
    text = text.replace("\n", "\\n") if one_line else text
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def quoted(text: str) -> str:
    """As part of an id, which must be safe in a shell, in CSV and as a file's name."""
    return urllib.parse.quote(os.fsencode(text), safe=":=+@")
