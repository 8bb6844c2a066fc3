"""Where a model's inputs come from, and their shapes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from npuvet import arguments
from npuvet.errors import NpuvetError
from npuvet.files import StrPath
from npuvet.formats.network import MOST_TENSOR_VALUES, Edge, Ports, unique_names
from npuvet.tensor import Shape

MOST_INPUTS = 100_000
MOST_CONTEXT = 1 << 20


@arguments.options
@dataclass(frozen=True, kw_only=True)
class Inputs:
    files: Sequence[StrPath] = ()
    """Files and folders. `NAME=PATH` gives one to the model's input of that name or number."""
    mean: Sequence[float] = ()
    std: Sequence[float] = ()
    """Values become (value - mean) / std. Each is one number, or one for each channel."""
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """By an input's name or number. That under "" is for every input that it fits."""
    count: int | None = None
    """How many inputs to generate, or to take from the files."""
    seed: int = 0
    steps: int | None = None
    """For a model with state: after a prefill, so many steps that feed it its own."""
    carry: Mapping[str, str] = field(default_factory=dict)
    """The input that an output goes back to, where their names do not tell. "" is none."""
    prompt: str | None = None
    """The text that a language model starts from."""
    context: int | None = None
    """A fixed number of positions for a cache that would otherwise grow."""
    truth: StrPath | None = None
    """A file with the right class of each input, unless they lie in a folder for each class."""
    labels: StrPath | None = None
    """A file of the classes' names, for those that are given by name."""
    scores: str | None = None
    """The name or number of the output that holds the classes' scores."""
    arrays: Any = None
    """Inputs that are in memory, in any form that a job's `inputs` may have."""

    def __post_init__(self) -> None:
        if self.count is not None and not 1 <= self.count <= MOST_INPUTS:
            raise NpuvetError(f"the number of inputs is from 1 to {MOST_INPUTS:,}.")
        if self.steps is None and (
            self.carry or self.prompt is not None or self.context is not None
        ):
            raise NpuvetError("--carry, --prompt and --context need --steps.")
        if self.steps is not None and not 1 <= self.steps <= MOST_INPUTS:
            raise NpuvetError(f"the number of steps is from 1 to {MOST_INPUTS:,}.")
        if self.context is not None and not 2 <= self.context <= MOST_CONTEXT:
            raise NpuvetError(f"--context takes a number from 2 to {MOST_CONTEXT:,}.")
        if not all(map(math.isfinite, (*self.mean, *self.std))) or not all(self.std):
            raise NpuvetError("--mean and --std take finite numbers, and --std no zero.")
        if (self.mean or self.std) and not (self.files or self.arrays is not None):
            raise NpuvetError("--mean and --std apply to files, and so need --input.")
        if (self.truth or self.labels) and not (self.files or self.arrays is not None):
            raise NpuvetError(
                "--truth and --labels tell the classes of files, and so need --input."
            )


def place_of(name: str, edges: Sequence[Edge], role: str) -> int | None:
    """The place of the input or output that a user's word stands for."""
    for names in (unique_names(edges, role), list(map(str, range(len(edges))))):
        if name in names:
            return names.index(name)
    return None


def listed(edges: Sequence[Edge]) -> str:
    return ", ".join(f"{edge.name} {edge.describe()}" for edge in edges[:20])


def chosen_shapes(network: Ports, shapes: Mapping[str, Sequence[int]]) -> list[Shape | None]:
    """The shape that the user gave each input, if any."""
    edges = network.inputs
    chosen: list[Shape | None] = [None] * len(edges)
    for name, sizes in sorted(shapes.items()):
        shape = tuple(sizes)
        if min(shape, default=0) < 0 or math.prod(filter(None, shape)) > MOST_TENSOR_VALUES:
            raise NpuvetError(f"a shape has from 0 to {MOST_TENSOR_VALUES:,} values.")
        places = [n for n in range(len(edges)) if not name or n == place_of(name, edges, "input")]
        places = [place for place in places if fits(shape, edges[place])]
        if not places:
            spelled = "=".join(filter(None, (name, "x".join(map(str, shape)))))
            raise NpuvetError(
                f"the shape {spelled} fits no input. The model takes {listed(edges)}."
            )
        for place in places:
            chosen[place] = shape
    return chosen


def fits(shape: Shape, edge: Edge) -> bool:
    if edge.shape is None:
        return True
    axes = enumerate(zip(shape, edge.shape, strict=False))
    return len(shape) == len(edge.shape) and all(a == b or n in edge.free for n, (a, b) in axes)


def require_plain(network: Ports) -> None:
    for edge in (*network.inputs, *network.outputs):
        if not edge.is_plain or (edge in network.inputs and edge.dtype is None):
            raise NpuvetError(
                f"{edge.name!r} is of type {edge.type or 'unknown'}, and npuvet can only give a "
                "model, and take from it, arrays of numbers."
            )
