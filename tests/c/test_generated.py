"""Networks from a real generator, emx-onnx-cgen."""

import functools
import re
import shutil

import pytest

import npuvet
from npuvet import NpuvetError, Verdict
from npuvet.formats import write
from npuvet.ops.activation import Activation
from npuvet.ops.convolution import Conv
from npuvet.suites.builder import build
from npuvet.suites.recipe import Recipe
from npuvet.tensor import DType
from tests.c.folders import opened


def generate(source, folder):
    generator = pytest.importorskip("emx_onnx_cgen.cli", reason="the test extra installs it")
    folder.mkdir()
    options = ["--model-name", "net", "--large-weight-threshold", "0"]
    assert generator.main(["compile", str(source), str(folder / "net.c"), *options]) == 0
    return folder


@pytest.fixture(scope="session")
def generated(tmp_path_factory):
    def connect(builder):
        layer = functools.partial(builder.weighted, bias=True, reach=4, whole=True)
        x = layer(Conv(activation=Activation.RELU), builder.operand((1, 8, 8, 3)), (8, 3, 3, 3))
        return [layer(Conv(stride=(2, 2)), x, (5, 3, 3, 8))]

    @functools.cache
    def made(dtype):
        folder = tmp_path_factory.mktemp(dtype)
        graph = build("cnn", Recipe(dtype=DType(dtype), runs=8), connect).graph
        (folder / "cnn.onnx").write_bytes(write(graph, "onnx").content)
        return generate(folder / "cnn.onnx", folder / "c"), npuvet.Reference(folder / "cnn.onnx")

    return made


def magnitude(number):
    return abs(float.fromhex(number) if "x" in number else float(number))


def with_one_weight_negated(folder, copy):
    """The greatest of the first filter."""
    text = (shutil.copytree(folder, copy) / "net.c").read_text()
    start = re.search(r"\[8\]\[3\]\[3\]\[3\] = \{", text).end()
    numbers = list(re.compile(r"-?\d[\w.+-]*").finditer(text, start))[:27]
    chosen = max(numbers, key=lambda x: magnitude(x[0].rstrip("f")))
    (copy / "net.c").write_text(f"{text[: chosen.start()]}-({chosen[0]}){text[chosen.end() :]}")
    return copy


@pytest.mark.full
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_cnn_passes_and_fails_with_a_changed_weight(dtype, target, generated, tmp_path):
    folder, source = generated(dtype)
    folders = [folder, with_one_weight_negated(folder, tmp_path / "changed")]
    checks = (
        npuvet.check_models([x], target=f"{target}:entry=net", reference=source) for x in folders
    )
    assert [check.models[0].verdict for check in checks] == [Verdict.PASS, Verdict.FAIL]


@pytest.mark.full
def test_the_source_of_another_network_is_refused(generated):
    with pytest.raises(NpuvetError, match=r"takes `const float input0.*int8\[1, 3, 8, 8\]"):
        opened(generated("float32")[0], "c:entry=net", generated("int8")[1])


def test_weights_that_are_left_in_a_file_are_not_taken_for_zeros(source, tmp_path):
    (tmp_path / "net.c").write_text(
        '#include <stdio.h>\n int net_load(const char *path) { return !!fopen(path, "rb"); }'
        "void net(const float *x, float *y) {}"
    )
    with pytest.raises(NpuvetError, match="--large-weight-threshold 0"):
        opened(tmp_path, "c:entry=net", source)
