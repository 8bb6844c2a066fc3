"""Turns text into a model's tokens and back, by the `tokenizer.json` beside it."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from npuvet.device.extras import how_to_add
from npuvet.errors import NpuvetError
from npuvet.files import content_of, readable

_FILE = "tokenizer.json"


def find(model: Path) -> Path | None:
    """A repository on Hugging Face keeps its ONNX files one folder down."""
    folder = model.absolute().parent
    folders = [folder, *[folder.parent] * (folder.name == "onnx")]
    return next((path for each in folders if (path := each / _FILE).exists()), None)


def is_at_hand(model: Path) -> bool:
    return bool(find(model) and importlib.util.find_spec("tokenizers"))


class Tokenizer:
    def __init__(self, model: Path) -> None:
        """Raises NpuvetError."""
        if not (path := find(model)):
            raise NpuvetError(f"--prompt needs the model's {_FILE}, in the same folder.")
        try:
            import tokenizers
        except ImportError:
            raise NpuvetError(
                f"--prompt needs the package tokenizers. {how_to_add('text')}."
            ) from None
        with readable(path):
            text = content_of(path).decode("utf-8-sig")
        try:
            own: Any = tokenizers.Tokenizer.from_str(text)
            if hasattr(own, "compile"):
                own.padding = own.truncation = None
                own = own.compile()
            else:  # before version 1, to which transformers 4 holds it
                own.no_padding()
                own.no_truncation()
        except Exception as error:  # the library raises nothing narrower
            raise NpuvetError(f"cannot read {path} as a tokenizer: {str(error)[:200]}.") from None
        self._tokenizer = own

    def tokens(self, text: str) -> list[int]:
        """With those that the tokenizer puts before a text. One that it puts after would end it."""
        try:
            whole, bare = (
                list(self._tokenizer.encode(text, add_special_tokens=x).ids) for x in (True, False)
            )
        except Exception as error:
            raise NpuvetError(
                f"the tokenizer cannot take the prompt: {str(error)[:200]}."
            ) from None
        if not whole:
            raise NpuvetError("the prompt has no tokens.")
        if not bare:
            return whole[:1]
        ends = range(len(bare), len(whole))
        return whole[: next((n for n in ends if whole[n - len(bare) : n] == bare), len(whole))]

    def text(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens), skip_special_tokens=False))
