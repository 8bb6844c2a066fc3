"""Joins a kernel's source and its includes into one text, which can go to any machine."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from npuvet.compilers.kernel.reading import MOST_BYTES, text_of

COMMENT = r"//(?:\\\n|[^\n])*|/\*[\s\S]*?(?:\*/|\Z)"

_DEEPEST = 64
# Comments and strings are matched too, so that a directive inside one is passed over.
_TOKEN = re.compile(
    rf'{COMMENT}|"(?:\\.|[^"\\\n])*"'
    r'|^[ \t]*#[ \t]*include[ \t]*(?:"(?P<quoted>[^"\n]+)"|<(?P<angled>[^>\n]+)>)'
    r"|(?P<once>^[ \t]*#[ \t]*pragma[ \t]+once\b)"
    rf"|(?P<branch>^[ \t]*#[ \t]*(?:else|elif|endif)\b(?:{COMMENT}|\\\n|[^\n])*)",
    re.MULTILINE,
)


def joined(files: Sequence[Path], folders: Sequence[Path]) -> str:
    """With `#line` marks, so that a compiler names the user's own files and lines.

    An include that is not found is left for the compiler, since it may stand under `#if 0`.
    Raises ValueError with the reason.
    """
    size = 0

    def expanded(path: Path, within: Sequence[Path]) -> str:
        nonlocal size
        real = path.resolve()
        if real in within:  # its guard, which it must have, would leave nothing of it
            return ""
        text = text_of(path, errors="replace")  # only a comment could hold another encoding
        size += len(text) + len(str(path)) + 1000
        if size > MOST_BYTES or len(within) > _DEEPEST:
            raise ValueError(
                f"with its includes it passes {MOST_BYTES >> 20} MiB or {_DEEPEST} levels"
            )
        name, is_once = re.sub(r'["\\\n]', "_", path.name), False
        line, counted = 1, 0

        def replaced(token: re.Match[str]) -> str:
            nonlocal is_once, line, counted
            line, counted = line + text.count("\n", counted, token.end()), token.end()
            if token["once"]:
                is_once = True
                return ""
            if token["branch"]:  # a mark in the branch before it may have been skipped
                return f'{token[0]}\n#line {line + 1} "{name}"'
            wanted = token["quoted"] or token["angled"]
            places = [path.parent, *folders] if token["quoted"] else [*folders, path.parent]
            found = wanted and next(
                (x / wanted for x in places if os.path.isfile(x / wanted)), None
            )
            if not found:
                return token[0]
            return f'{expanded(found, [*within, real])}\n#line {line} "{name}"\n'

        body = f'#line 1 "{name}"\n{_TOKEN.sub(replaced, text)}\n'
        guard = f"NPUVET_ONCE_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
        return f"#ifndef {guard}\n#define {guard}\n{body}#endif\n" if is_once else body

    return "".join(expanded(path, []) for path in files)
