"""The files, boards and devices that the manual names, from the other tests' stand-ins."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

from tests import networks, saved_runs
from tests.accuracy import models as pairs
from tests.c import folders
from tests.docs.pages import ROOT
from tests.lab.boards import SSHD, Rack
from tests.nbg.test_unpacking import WHOLE, wheel
from tests.steps import models as stateful
from tests.xmodel import models

HERE = Path()
_SUPPLIERS = {}


def supply(text, request):
    """Puts all that `text` names into the current folder, or skips for want of a package."""
    for pattern, supplier in _SUPPLIERS.items():
        if names := sorted(set(re.findall(pattern, text))):
            supplier(names, request.getfixturevalue)


def _supplies(pattern):
    return lambda supplier: _SUPPLIERS.setdefault(pattern, supplier)


@_supplies(r"ssh://(?:\w+@)?(\w+)")
def _boards(names, fixture):
    if not SSHD:
        pytest.skip("there is no sshd; .ci/run installs one")
    rack = Rack(fixture("tmp_path_factory").mktemp("rack"), names)
    fixture("stack").callback(rack.close)
    fixture("monkeypatch").setenv("PATH", str(rack.bin), prepend=os.pathsep)
    for board in rack.boards:
        board.reset()


@_supplies(r"tcp://")
def _scheduler(_, fixture):
    cluster = pytest.importorskip("distributed").LocalCluster(
        n_workers=0,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    fixture("monkeypatch").setenv(
        "SCHEDULER", fixture("stack").enter_context(cluster).scheduler_address
    )


@_supplies(r"cortex-m")
def _chip(_, fixture):
    for program in ("arm-none-eabi-gcc", "qemu-system-arm"):
        if not shutil.which(program):
            pytest.skip(f"there is no {program}; .ci/packages lists the packages")
    folders.network(HERE, "function").rename("net")
    source = HERE / "net/function.c"
    source.write_text(source.read_text().replace("entry", "net"))


@_supplies(r"\bmodel\.xmodel")
def _dpu(_, fixture):
    fixture("dpu")().model.rename("model.xmodel")
    np.save("image.npy", np.ones(models.INPUT_SHAPE, np.int8))


@_supplies(r"\bmodel\.nb")
def _graph(_, fixture):
    """With its source, and the float model that this might have been quantized from."""
    compiled = fixture("nbg_conv")
    shutil.copy(compiled.graph, "model.nb")
    source = Interpreter(str(shutil.copy(compiled.source, "source.tflite")))
    tensors = {each["name"]: each for each in source.get_tensor_details()}

    def real(name):
        scale, zero_point = tensors[name]["quantization"]
        return (np.float32(source.get_tensor(tensors[name]["index"])) - zero_point) * scale

    def listed(values):
        return "{" + ", ".join(f"{value:f}" for value in values.flat) + "}"

    networks.onnx_model(
        "float.onnx",
        '<ir_version: 7, opset_import: ["" : 13]>'
        "conv (float[1, 3, 10, 12] x) => (float[1, 6, 8, 10] y)"
        f"<float[6, 3, 3, 3] w = {listed(np.moveaxis(real('weights'), -1, 1))},"
        f" float[6] b = {listed(real('bias'))}> {{ y = Conv(x, w, b) }}",
    )


@_supplies(r"acuitylite-")
def _simulator(_, fixture):
    fixture("monkeypatch").setenv("NPUVET_SIMULATOR", str(Path.cwd() / "simulator"))
    wheel(HERE / "acuitylite-6.57.1-py3-none-any.whl", WHOLE)


@_supplies(r"opencl|npuvet kernel")
def _opencl(*_):
    pytest.importorskip("pyopencl")
    shutil.copy(ROOT / "examples/dense.cl", "mine.cl")


@_supplies(r"\b\w+\.so\b")
def _delegates(names, fixture):
    for name in names:
        shutil.copy(fixture("delegate").library, name)


@_supplies(r"decoder/model")
def _decoder(*_):
    Path("decoder").mkdir()
    stateful.optimum("decoder/model.onnx")
    stateful.tokenizer("decoder/tokenizer.json")


@_supplies(r"\b(model|mobilenet|a|b)\.(tflite|onnx)")
def _models(names, _):
    for stem, format in names:
        dtype = "int8" if format == "tflite" else "float32"  # see the findings on ONNX Runtime
        networks.classifier(HERE, dtype, format).rename(f"{stem}.{format}")


@_supplies(r"quantized\.tflite")
def _pair(*_):
    pairs.in_float(pairs.residual(HERE / "quantized.tflite"), HERE / "original.tflite")


@_supplies(r"\bnet\.onnx")
def _network_source(*_):
    folders.source(HERE)
    Path("dense.onnx").rename("net.onnx")


@_supplies(r"mnist_gen")
def _tvm(_, fixture):
    fixture("monkeypatch").setenv("HOME", str(Path.cwd()))
    folders.network(HERE, "tvm_stm32").rename("mnist_gen")
    for folder in ("images", "tvm"):
        Path(folder).mkdir()
    for number in range(10):
        Path(f"images/{number:02}.raw").write_bytes(bytes(range(number, number + 16)))


@_supplies(r"cat\.\w+|photos/|calibration_images/")
def _images(names, _):
    random = np.random.default_rng(0)
    for name in names:
        for path in [Path(name, f"{n}.png") for n in range(8)] if "/" in name else [Path(name)]:
            path.parent.mkdir(exist_ok=True)
            Image.fromarray(random.integers(0, 256, (10, 12, 3), np.uint8)).save(path)


@_supplies(r"labels\.txt")
def _labels(*_):
    Path("labels.txt").write_text("".join(f"kind {n}\n" for n in range(10)))


@_supplies(r"\b(yesterday|today)\b")
def _runs(names, _):
    for name in names:
        saved_runs.save(HERE / name, [saved_runs.result("add/int8/a=4/b=4")])


@_supplies(r"(?:-t|--target) (iree|tvm|vela)|my_compiler")
def _compilers(names, fixture):
    for name in names:
        fixture("tool_chain")(name or "iree")


@_supplies(r"tosa-env")
def _tosa(_, fixture):
    Path("tosa-env").symlink_to(Path(fixture("tool_chain")("tosa")).parents[1])


@_supplies(r"--emulate|npuvet emulator")
def _emulator(_, fixture):
    fixture("emulator")


@_supplies(r"examples/")
def _examples(*_):
    shutil.copytree(ROOT / "examples", "examples")
