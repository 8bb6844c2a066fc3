"""Holds the files of large models that the host has sent."""

from __future__ import annotations

import os
import shutil
import tempfile
from typing import Any, Sequence


class ModelStore:
    """Each model has a folder, which the host knows by a number."""

    def __init__(self) -> None:
        self._folders: dict[int, str] = {}
        self._errors: dict[int, OSError] = {}

    def append(self, number: int, name: str, chunk: Any) -> None:
        """The host awaits no answer, so an error is kept for whoever asks for the file."""
        try:
            if number not in self._folders:
                self._folders[number] = tempfile.mkdtemp()
            path = self.path(number, name)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "ab") as file:
                file.write(chunk)
        except OSError as error:
            self._errors[number] = error

    def path(self, number: int, name: str) -> str:
        if number in self._errors:
            raise self._errors[number]
        return os.path.join(self._folders[number], name)

    def remove(self, numbers: Sequence[int]) -> None:
        for number in numbers:
            self._errors.pop(number, None)
            if number in self._folders:
                shutil.rmtree(self._folders.pop(number), ignore_errors=True)
