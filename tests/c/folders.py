"""Hand-written networks of one dense layer, and the model that they compute."""

import shutil
from pathlib import Path

import numpy as np
import onnx

import npuvet
from npuvet.jobs.models import Opener
from npuvet.link.execution import execute
from npuvet.link.site import Site

SOURCES = Path(__file__).with_name("sources")
WEIGHTS = np.float32((np.arange(160) * 37 % 23 - 11).reshape(16, 10) / 32)
_DENSE = """
<ir_version: 7, opset_import: ["" : 13]>
dense (float[1, 4, 4, 1] x) => (float[1, 10] y) { flat = Flatten(x)  y = MatMul(flat, weights) }
"""


def source(folder):
    model = onnx.parser.parse_model(_DENSE)
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "weights"))
    onnx.save(model, folder / "dense.onnx")
    return npuvet.Reference(folder / "dense.onnx")


def network(parent, *names, **macros):
    """Its path has a space, and its headers lie in subfolders."""
    folder = parent / "my network"
    for inner in ("include", "data/tables"):
        (folder / inner).mkdir(parents=True, exist_ok=True)
    for file in (file for name in names for file in SOURCES.glob(f"{name}.*")):
        shutil.copy(file, folder)
    shutil.copy(SOURCES / "dense.h", folder / "include")
    write_weights(folder, WEIGHTS, **macros)
    return folder


def write_weights(folder, weights, **macros):
    rows = str(weights.tolist()).replace("[", "{").replace("]", "}")
    (folder / "data/tables/weights.h").write_text(
        "".join(f"#define {name} {value}\n" for name, value in macros.items())
        + f'__attribute__((section(".nn_weights"))) static const float weights[16][10] = {rows};\n'
    )


def opened(path, target=None, source=None):
    return Opener(target, source, Site(), 60).open(path)


def run_on(device, model, *starts):
    """A run for each of the `starts`, on an input that starts with its values."""
    runs = [[np.float32([*values, *[1] * 16][:16]).reshape(1, 4, 4, 1)] for values in starts]
    return execute(device, model.content, runs, stateful=False)
