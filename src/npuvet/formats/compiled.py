"""A model that has been compiled for one chip, and so can be run only whole."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from npuvet.formats.network import Network, Ports
from npuvet.tensor import Array


class NotExactError(Exception):
    """The outputs cannot be computed bit for bit. The message says why, and what would help."""


@dataclass(frozen=True)
class Exact:
    """The one right answer, where a chip's arithmetic leaves no choice."""

    outputs: Callable[[Sequence[Array]], Sequence[Array]]
    unconfirmed: Sequence[str] = ()
    """The arithmetic in it that no output of the vendor's has confirmed, a phrase for each."""


class Compiled(Ports, abc.ABC):
    ops: Mapping[str, int]
    """How many there are of each kind."""
    macs: int | None = None
    parameter_bytes: int | None = None
    activation_bytes: int | None = None
    is_source: bool = False
    """Whether it is the uncompiled form in the same format, which only a reference can use."""
    is_from_source: bool = False
    """Whether it does not describe its inputs and outputs, so that they are its source's."""

    sources: ClassVar[str]
    """What `--reference` takes for it, as in "the .tflite that it was compiled from"."""

    def parts(self, options: Mapping[str, str]) -> Sequence[Compiled]:
        """What a target with these options can run of it. Raises NpuvetError if nothing."""
        return [self]

    def target_options(self) -> Mapping[str, str]:
        """What its target must be told in order to run it."""
        return {}

    def exact(self, source: Compiled | None) -> Exact:
        """From its own graph, or from that of a `source`. Raises NotExactError."""
        raise NotExactError(f"its graph cannot be read. Give --reference {self.sources}")

    @abc.abstractmethod
    def facts(self) -> Mapping[str, Any]:
        """What else the file tells, as JSON's values."""

    @abc.abstractmethod
    def rows(self) -> Sequence[tuple[str, str]]:
        """The same for people: a heading of up to 11 letters, or none, and a line."""


ModelFile = Network | Compiled
