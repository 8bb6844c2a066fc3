"""The README and the manual, and the blocks of code in them."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def commands(self):
        lines = (line.strip() for line in self.text.replace("\\\n", "").splitlines())
        return [line for line in lines if line and not line.startswith("#")]


def blocks(language=None):
    found = []
    for page in PAGES:
        text = page.read_text()
        for fence in _FENCE.finditer(text):
            found.append(Block(page.name, text.count("\n", 0, fence.start()) + 1, *fence.groups()))
    return [block for block in found if language in (None, block.language)]


def prose(page):
    return _FENCE.sub("", page.read_text())
