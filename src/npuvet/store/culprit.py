"""Saves the part of a model that is wrong, as a model with its inputs and right outputs."""

from __future__ import annotations

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from npuvet.errors import NpuvetError
from npuvet.files import drafted
from npuvet.formats import tensor_files
from npuvet.formats.network import Edge, unique_names
from npuvet.formats.steps import Part
from npuvet.judge.verdict import Result
from npuvet.store.records import result_record
from npuvet.tensor import Array
from npuvet.version import __version__

FORMAT = 1
MANIFEST = "culprit.json"

_MOST_INPUTS = 16

Runs = Sequence[Sequence[Array]]


def folder_for(out: Path, name: str) -> Path:
    return out / "culprits" / name


def save(
    folder: Path,
    result: Result,
    model: tuple[Part, str],
    outputs: Sequence[Edge],
    runs: Mapping[str, Runs],
    *,
    worst: int = 0,
) -> Result:
    """`runs` has the `inputs`, and the `expected` and `actual` outputs where there are any.

    Of many inputs it keeps those that lead up to the `worst`. A full disk must not cost the
    result, which is returned, and then says so.
    """
    part, format_name = model
    kept = slice(max(worst + 1 - _MOST_INPUTS, 0), max(worst + 1, _MOST_INPUTS))
    manifest = {"format": FORMAT, "case": result.case, "npuvet": __version__}
    manifest |= {"op_index": result.op_index, "result": result_record(result)}
    for role in runs:  # from before a resume
        shutil.rmtree(folder / role, ignore_errors=True)
    try:
        with drafted(folder) as draft:
            (draft / f"model.{format_name}").write_bytes(part.content)
            for role, every in runs.items():
                is_input = role == "inputs"
                names = unique_names(*((part.inputs, "input") if is_input else (outputs, "output")))
                for number, arrays in enumerate(every[kept], start=1):
                    (draft / role).mkdir(exist_ok=True)
                    named = dict(zip(names, arrays, strict=False))
                    tensor_files.write_archive(draft / role / f"{number}.npz", named)
            (draft / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
    except NpuvetError as error:
        return replace(result, diagnosis=f"{result.diagnosis}\nno culprit is saved: {error}")
    return result
