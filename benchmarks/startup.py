"""Times `npuvet --help` and `inspect` against a Python that only imports NumPy and a library."""

import functools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import npuvet
from benchmarks.timing import compare
from tests.nbg import writer as nbg
from tests.xmodel import models as xmodel

NPUVET = Path(sys.executable).with_name("npuvet")
CASE = "inverted_bottleneck/int8/input=1x14x14x32"


def milliseconds(*command):
    started = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return 1000 * (time.perf_counter() - started)


def main(folder):
    for name in ("tflite", "onnx"):
        npuvet.write_case(CASE, folder / name, format=name)
    (folder / "model.xmodel").write_bytes(xmodel.network())
    (folder / "model.nb").write_bytes(nbg.write(0x1001E))
    rows = (
        ("--help", None, "numpy"),
        ("inspect", "tflite/model.tflite", "numpy, ai_edge_litert.schema_py_generated"),
        ("inspect", "onnx/model.onnx", "numpy, onnx"),
        ("inspect", "model.xmodel", "numpy, google.protobuf.message_factory"),
        ("inspect", "model.nb", "numpy"),
    )
    for word, model, modules in rows:
        compare(
            f"ms of `{word}{f' {Path(model).name}' if model else ''}` and of `import {modules}`",
            functools.partial(milliseconds, NPUVET, word, *([folder / model] if model else [])),
            functools.partial(milliseconds, sys.executable, "-c", f"import {modules}"),
            "the goal is at most 2",
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
