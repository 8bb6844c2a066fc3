"""What the two targets for C share. The host builds each network, so all options are for it."""

from __future__ import annotations

from typing import Mapping

from ..target import Target

GENERATOR_OPTIONS = ("compile", "version", "refused", "format")


class CTarget(Target):
    formats = ("c",)
    resizes = False
    threads = True

    @classmethod
    def compiles(cls, options: Mapping[str, str]) -> bool:
        """With a generator of C it takes models, and otherwise a folder that holds C already."""
        return "compile" in options

    @classmethod
    def formats_with(cls, options: Mapping[str, str]) -> tuple[str, ...]:
        return ("onnx", "tflite") if cls.compiles(options) else cls.formats
