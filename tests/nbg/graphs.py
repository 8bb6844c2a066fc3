"""Fixtures: small graphs that the vendor's simulator compiles, each with its source."""

import os
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from npuvet import formats
from npuvet.graph import Graph, Node
from npuvet.link import simulator
from npuvet.link.spec import TargetSpec
from npuvet.ops.add import Add
from npuvet.ops.convolution import Conv
from npuvet.tensor import DType, Quantization, Tensor

# Its NN engine takes both ops. A shader would need the vendor's compiler, which is not unpacked.
CHIP = "0x1000003B"


@dataclass(frozen=True)
class Compilation:
    graph: Path
    source: Path
    wrong_source: Path | None = None
    """With one weight changed."""


@pytest.fixture(scope="session")
def simulator_folder():
    if not simulator.is_unpacked():
        pytest.skip("NPUVET_SIMULATOR names no folder with the simulator; .ci/simulator makes one")
    return simulator.folder()


@pytest.fixture(scope="session")
def nbg_conv(simulator_folder, tmp_path_factory):
    """A uint8 convolution from 1x3x10x12 to 1x6x8x10. Its source is the same in NHWC."""
    folder, random = tmp_path_factory.mktemp("nbg"), np.random.default_rng(0)

    def tensor(name, shape, scale, zero_point, data=None):
        return Tensor(name, shape, DType.UINT8, Quantization((scale,), zero_point), data)

    x, y = tensor("x", (1, 10, 12, 3), 2**-6, 120), tensor("y", (1, 8, 10, 6), 0.09375, 131)
    values = random.integers(0, 256, (6, 3, 3, 3), np.uint8)
    weights = tensor("weights", values.shape, 2**-7, 125, values)
    bias = Conv.bias("bias", x, weights, random.integers(-9000, 9000, 6))
    operands = {}
    for each in (x, weights, bias, y):
        array = np.zeros(each.shape, np.uint8) if each.data is None else each.data
        operands[each.name] = np.moveaxis(array, -1, 1).copy() if array.ndim == 4 else array
        operands[f"{each.name}_q"] = each.quantization.scale, each.quantization.zero_point
    changed = values.copy()
    changed[2, 1, 1, 0] ^= 0x40
    return Compilation(
        _compiled(folder / "conv.nb", "conv", operands),
        _written(folder / "conv.tflite", Conv(), (x, weights, bias), y),
        _written(folder / "wrong.tflite", Conv(), (x, replace(weights, data=changed), bias), y),
    )


@pytest.fixture(scope="session")
def nbg_add(simulator_folder, tmp_path_factory):
    """Two int16 inputs and their sum, at the fixed points 8, 7 and -1. Its source is float."""
    folder, shape = tmp_path_factory.mktemp("nbg"), (1, 3, 4, 5)
    operands = dict.fromkeys(("x", "other", "y"), np.zeros(shape, np.int16))
    a, b, total = (Tensor(name, shape, DType.FLOAT32) for name in ("a", "b", "sum"))
    return Compilation(
        _compiled(folder / "add.nb", "add", {**operands, "x_q": [8], "other_q": [7], "y_q": [-1]}),
        _written(folder / "add.tflite", Add(), (a, b), total),
    )


def _compiled(path, op, operands):
    np.savez(path.with_suffix(".npz"), **operands)
    variables = simulator.variables(TargetSpec.parse(f"openvx:simulator=yes,chip={CHIP}"))
    program = Path(__file__).with_name("compiler.py")
    command = [sys.executable, program, op, path.with_suffix(".npz"), path]
    subprocess.run(command, env={**os.environ, **variables}, cwd=path.parent, check=True)
    return path


def _written(path, op, operands, output):
    inputs = tuple(x for x in operands if x.data is None)
    graph = Graph(inputs, (output,), (Node(op, operands, (output,)),))
    path.write_bytes(formats.write(graph, "tflite").content)
    return path
