"""A case as files: its model, its inputs and its expected values."""

import io
import json

from npuvet.errors import NpuvetError
from npuvet.formats import tensor_files
from npuvet.formats.model import InexpressibleError
from npuvet.precision import OutOfRangeError
from npuvet.reference.graph_comparator import expected_of
from npuvet.runner.config import RunConfig
from npuvet.suites.case import Case
from npuvet.tensor import Array, dtype_of
from npuvet.version import __version__

FORMAT = 1


def case_files(case: Case, config: RunConfig) -> dict[str, bytes]:
    arithmetic = config.arithmetic
    precision = arithmetic.precision.value
    if case.impossible:
        raise NpuvetError(f"{case.id} has no model: {case.impossible}.")
    built = config.build(case)
    graph = built.graph
    try:
        model = config.model(case, graph)
    except InexpressibleError as error:
        raise NpuvetError(f"{case.id} has no model: {error}.") from None

    names = [*(tensor.name for tensor in graph.inputs), *model.constants]
    archives: dict[str, dict[str, Array]] = {}
    try:
        every = expected_of(built, config.reference_options())
    except OutOfRangeError:
        raise NpuvetError(f"the values of {case.id} exceed the range of {precision}.") from None
    for run, inputs in enumerate(built.runs):
        expected = {}
        for number, (bounds, exact) in enumerate(zip(every[run], built.exact(run), strict=True)):
            for part, values in zip(
                ("exact", "low", "high"), (exact, *bounds.storable()), strict=True
            ):
                expected[f"{bounds.tensor.name}_{part}"] = model.output(number, values)
        archives[f"inputs-{run + 1}.npz"] = dict(zip(names, model.inputs(inputs), strict=True))
        archives[f"expected-{run + 1}.npz"] = expected
    manifest = {
        "format": FORMAT,
        "case": case.id,
        "npuvet": __version__,
        "precision": precision,
        "runs": len(built.runs),
        "inputs": names,
        "outputs": [tensor.name for tensor in graph.outputs],
    }
    given = zip(names, model.inputs(built.runs[0]), strict=True)
    types = {name: dtype_of(x.dtype) for name, x in given} | {
        x.name: x.dtype for x in graph.outputs
    }
    if foreign := {
        name: dtype.value for name, dtype in types.items() if dtype and dtype.is_foreign
    }:
        manifest["bits_of"] = foreign
    if model.is_stateful:
        manifest["stateful"] = True
    files = {
        "case.json": json.dumps(manifest, indent=2).encode() + b"\n",
        f"model.{config.format}": model.content,
    }
    for name, arrays in archives.items():
        tensor_files.write_archive(stream := io.BytesIO(), arrays)
        files[name] = stream.getvalue()
    return files
