"""The `case` job: write one case's model, inputs and expected values."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

from npuvet.errors import NpuvetError
from npuvet.formats import tflite
from npuvet.jobs.criteria import StrPath, read_precision
from npuvet.precision import OutOfRangeError
from npuvet.suites.catalog import find_case
from npuvet.tensor import Array
from npuvet.version import __version__

FORMAT = 1


def write_case(case_id: str, out: StrPath, *, precision: str = "fp32") -> list[Path]:
    """Write a case into a folder, and return the files. It overwrites none."""
    case, folder, arithmetic = find_case(case_id), Path(out), read_precision(precision)
    if case.impossible:
        raise NpuvetError(f"{case.id} has no model: {case.impossible}.")
    problem = case.build()
    graph = problem.graph

    archives: dict[str, dict[str, Array]] = {}
    for run, inputs in enumerate(problem.runs):
        try:
            every_bounds = problem.bounds(run, arithmetic)
        except OutOfRangeError:
            raise NpuvetError(f"the values of {case.id} pass the range of {precision}.") from None
        expected = {}
        for bounds, exact in zip(every_bounds, problem.exact(run), strict=True):
            name = bounds.tensor.name
            expected[f"{name}_exact"] = exact
            expected[f"{name}_low"], expected[f"{name}_high"] = bounds.storable()
        names = (tensor.name for tensor in graph.inputs)
        archives[f"inputs-{run + 1}.npz"] = dict(zip(names, inputs, strict=True))
        archives[f"expected-{run + 1}.npz"] = expected
    manifest = {
        "format": FORMAT,
        "case": case.id,
        "npuvet": __version__,
        "precision": arithmetic.value,
        "runs": len(problem.runs),
        "inputs": [tensor.name for tensor in graph.inputs],
        "outputs": [tensor.name for tensor in graph.outputs],
    }
    files = {
        "case.json": json.dumps(manifest, indent=2).encode() + b"\n",
        "model.tflite": tflite.write(graph),
    }

    paths = [folder / name for name in (*files, *archives)]
    try:
        for path in filter(Path.exists, paths):
            raise NpuvetError(f"{path} already exists. Use another --out.")
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
        for name, arrays in archives.items():
            np.savez(folder / name, **arrays)  # type: ignore[arg-type]
    except OSError as error:
        raise NpuvetError(f"cannot write to {folder}: {error.strerror}.") from None
    return paths
