"""What `run` gives: a model's outputs, and their files."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from npuvet.files import drafted
from npuvet.formats import tensor_files
from npuvet.judge.steps import Stepping
from npuvet.printable import printable
from npuvet.tensor import Array

FORMAT = 1


@dataclass(frozen=True)
class Outputs:
    name: str
    """That of the input's file."""
    arrays: Mapping[str, Array]


@dataclass(frozen=True, kw_only=True)
class Inference:
    target: str
    versions: Mapping[str, str]
    hardware: Mapping[str, str]
    fallen_back: Sequence[str]
    """The ops that the device left to the CPU."""
    outputs: Sequence[Outputs]
    counters: Mapping[str, float] = field(default_factory=dict)
    """What the device itself measured of a run."""
    left_out: Sequence[str] = ()
    """The parts of the file that were not run, such as its other signatures."""
    stepping: Stepping | None = None
    """How a model was fed its own state. It then has outputs for each step."""
    tokens: Sequence[int] = ()
    """Of a language model, the prompt and then the likeliest token after each step."""
    text: str | None = None
    """The same, if the model has a tokenizer."""

    def record(self) -> dict[str, object]:
        """For JSON, but for the outputs."""
        return {**vars(self), "stepping": self.stepping and asdict(self.stepping)}


def write(inference: Inference, folder: Path, *, as_text: bool) -> list[Path]:
    """A file for each input, named for it. They are numbered too, if the names would lose order."""
    names = [each.name for each in inference.outputs]
    in_order = sorted(set(names), key=lambda name: tensor_files.natural(Path(f"{name}.npz")))
    if in_order != names or max(Counter(map(str.lower, names)).values()) > 1:
        names = [f"{number}-{name}" for number, name in enumerate(names, start=1)]
    paths = [folder / f"{name}.{'txt' if as_text else 'npz'}" for name in names]
    manifest = {"format": FORMAT, "command": "run", **inference.record()}
    manifest["outputs"] = [path.name for path in paths]
    with drafted(folder) as draft:
        for path, outputs in zip((draft / x.name for x in paths), inference.outputs, strict=True):
            if as_text:
                path.write_text("".join(f"{line}\n" for line in _every_value(outputs)), "utf-8")
            else:
                tensor_files.write_archive(path, outputs.arrays)
        (draft / "run.json").write_text(json.dumps(manifest, indent=2) + "\n")
    return paths


def _every_value(outputs: Outputs) -> Iterator[str]:
    """As `numpy.loadtxt` reads it: a comment, and then a line for each row."""
    for name, array in outputs.arrays.items():
        yield f"# {' '.join(printable(name).split())} {array.dtype}{list(array.shape)}"
        yield from (" ".join(map(str, row)) for row in rows(array))


def rows(array: Array) -> Array:
    return array.reshape(-1, array.shape[-1]) if array.ndim and array.size else array.reshape(1, -1)
