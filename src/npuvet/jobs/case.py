"""The `case` job: write one case's model, inputs and expected values."""

from __future__ import annotations

import io
import json
import os
from pathlib import Path

from npuvet.errors import NpuvetError
from npuvet.formats import tensor_files
from npuvet.formats.drafts import drafted
from npuvet.formats.model import InexpressibleError
from npuvet.jobs.criteria import StrPath, read_precision
from npuvet.jobs.standard import Standard
from npuvet.precision import Arithmetic, OutOfRangeError
from npuvet.suites.case import Case
from npuvet.suites.catalog import find_case
from npuvet.tensor import Array
from npuvet.version import __version__

FORMAT = 1


def write_case(
    case_id: str, out: StrPath, *, precision: str = "fp32", format: str = "tflite"
) -> list[Path]:
    """Write a case into a folder, and return the files. It overwrites none."""
    arithmetic = Arithmetic(read_precision(precision), via_float=format.lower() == "onnx")
    files = case_files(find_case(case_id), Standard(format.lower(), arithmetic))
    paths = [Path(out, name) for name in files]
    for path in filter(os.path.exists, paths):
        raise NpuvetError(f"{path} already exists. Use another --out.")
    with drafted(Path(out)) as draft:
        for name, content in files.items():
            (draft / name).write_bytes(content)
    return paths


def case_files(case: Case, standard: Standard) -> dict[str, bytes]:
    arithmetic = standard.arithmetic
    precision = arithmetic.precision.value
    if case.impossible:
        raise NpuvetError(f"{case.id} has no model: {case.impossible}.")
    problem = standard.problem(case)
    graph = problem.graph
    try:
        model = standard.model(case, graph)
    except InexpressibleError as error:
        raise NpuvetError(f"{case.id} has no model: {error}.") from None

    archives: dict[str, dict[str, Array]] = {}
    for run, inputs in enumerate(problem.runs):
        try:
            every_bounds = problem.bounds(run, arithmetic)
        except OutOfRangeError:
            raise NpuvetError(f"the values of {case.id} exceed the range of {precision}.") from None
        expected = {}
        for bounds, exact in zip(every_bounds, problem.exact(run), strict=True):
            name = bounds.tensor.name
            expected[f"{name}_exact"] = model.from_graph(exact)
            expected[f"{name}_low"], expected[f"{name}_high"] = map(
                model.from_graph, bounds.storable()
            )
        names = (tensor.name for tensor in graph.inputs)
        archives[f"inputs-{run + 1}.npz"] = dict(
            zip(names, map(model.from_graph, inputs), strict=True)
        )
        archives[f"expected-{run + 1}.npz"] = expected
    manifest = {
        "format": FORMAT,
        "case": case.id,
        "npuvet": __version__,
        "precision": precision,
        "runs": len(problem.runs),
        "inputs": [tensor.name for tensor in graph.inputs],
        "outputs": [tensor.name for tensor in graph.outputs],
    }
    files = {
        "case.json": json.dumps(manifest, indent=2).encode() + b"\n",
        f"model.{standard.format}": model.content,
    }
    for name, arrays in archives.items():
        tensor_files.write_archive(stream := io.BytesIO(), arrays)
        files[name] = stream.getvalue()
    return files
