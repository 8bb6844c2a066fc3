"""Model files are read for what they hold, or refused with the cause."""

import importlib
import re
from collections import Counter

import numpy as np
import onnx
import pytest
from hypothesis import given, settings, strategies as st

import npuvet
from npuvet import NpuvetError, formats
from npuvet.formats import reading
from npuvet.formats.model import InexpressibleError
from npuvet.formats.steps import Plan
from npuvet.ops import SPECS
from npuvet.ops.space import UNSCALED_DATA
from npuvet.precision import Arithmetic
from npuvet.reference.answer import ReferenceOptions
from npuvet.reference.reference_pass import ReferencePass
from npuvet.reference.runtimes import ReferenceRuntimes
from tests import networks
from tests.suites.listed import quick
from tests.tiers import IS_FULL

FORMATS = [each.name for each in formats.CUTTABLE]
# Ops that have the arithmetic of a row, in a form that the format lacks.
LACKS = {"tflite": "1d|pool3d", "onnx": "hybrid"}


@pytest.mark.parametrize("format", FORMATS)
def test_a_written_case_is_imported_exactly_and_as_the_same_arithmetic(format, tmp_path):
    """Up to four cases of each op and type, or in the sample one."""
    counts, borrowed, runtimes = Counter(), set(), ReferenceRuntimes()
    arithmetic = Arithmetic(via_float=format == "onnx")
    table = importlib.import_module(f"npuvet.formats.{format}.ops")
    for case in quick():
        key = case.op, case.recipe.dtype
        if counts[key] == (4 if IS_FULL else 1) or case.spec.work > 20_000:
            continue
        built = case.build()
        try:
            model = formats.write(built.graph, format)
        except InexpressibleError:
            continue
        counts[key] += 1
        assert not (hasattr(case.spec, "kind") and formats.FORMATS[format].lack(case.spec.kind))
        (tmp_path / "model").write_bytes(model.content)
        network = reading.read(tmp_path / "model")
        inputs = [model.inputs(built.runs[0])]
        forward = ReferencePass(Plan(network), inputs, ReferenceOptions(), runtimes)
        kinds = {answer.step.operation.kind for answer in forward if answer.reference}
        borrowed.update(
            f"{kind} {case.id}" for kind in kinds if case.recipe.data not in UNSCALED_DATA
        )
        outputs = model.to_graph([forward.values[edge][0][0] for edge in network.outputs])
        for values, bounds in zip(outputs, built.bounds(0, arithmetic), strict=True):
            assert values.shape == bounds.tensor.shape, case.id
            # The reference goes on with the largest number where a result overflows.
            assert bounds.saturable().hold(values).all(), case.id
    runtimes.close()
    assert borrowed == set()
    has_a_row = {op for op, spec in SPECS.items() if getattr(spec, "kind", 0) in table.BY_KIND}
    lacking = {op for op in has_a_row if re.search(LACKS[format], op)}
    assert has_a_row - lacking - {op for op, _ in counts} == set()


def test_inspect_counts_what_a_model_holds(tmp_path):
    path = networks.of_case(tmp_path, "conv2d/int8/input=1x8x6x3/kernel=3x2/filters=4")
    found = npuvet.inspect_model(path.rename(tmp_path / "named wrongly.onnx"))
    assert (found.format, found.ops) == ("tflite", {"CONV_2D": 1})
    assert (found.inputs[0].shape, found.outputs[0].shape) == ((1, 8, 6, 3), (1, 6, 5, 4))
    assert found.macs == 6 * 5 * 4 * 3 * 2 * 3
    assert found.parameter_bytes == 4 * 3 * 2 * 3 + 4 * 4
    assert found.peak_activation_bytes == 8 * 6 * 3 + 6 * 5 * 4


def test_both_formats_tell_the_same_quantization_and_work(tmp_path):
    case = "depthwise_conv2d/uint8/input=1x8x6x3/kernel=3x2/multiplier=2"
    one, other = (npuvet.inspect_model(networks.of_case(tmp_path, case, f)) for f in FORMATS)
    assert one.macs == other.macs == 6 * 5 * 6 * 6
    for a, b in zip([*one.inputs, *one.outputs], [*other.inputs, *other.outputs], strict=True):
        assert (a.dtype, a.scale, a.zero_point) == (b.dtype, b.scale, b.zero_point)


def test_sizes_are_followed_through_shapes_that_the_model_computes(tmp_path):
    path = networks.encoder(tmp_path)
    assert npuvet.inspect_model(path).inputs[0].shape == (None, None)
    found = npuvet.inspect_model(path, shapes={"": (2, 7)})
    assert (found.outputs[0].shape, found.uncounted_ops) == ((2, 7, 16), 0)
    assert found.macs == 2 * (2 * 7 * 16 * 16) + 2 * (2 * 7 * 7 * 16)


def test_a_target_tells_what_it_takes(tmp_path, delegate):
    found = npuvet.inspect_model(networks.classifier(tmp_path), target=delegate(take="conv2d"))
    assert found.delegation.delegated == {"CONV_2D": 4}
    assert sum(found.delegation.fallen_back.values()) == 4


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
        (b"\x89PNG\r\n\x1a\n" + bytes(99), "neither a TFLite nor an ONNX"),
        (b"\x08\x07 and then no model", "not a whole ONNX model"),
        (b"\xff\xff\xff\x7fTFL3", "cut short or damaged"),
    ],
)
def test_what_is_no_model_is_refused(tmp_path, content, cause):
    (tmp_path / "model.tflite").write_bytes(content)
    with pytest.raises(NpuvetError, match=cause):
        npuvet.inspect_model(tmp_path / "model.tflite")


@pytest.mark.parametrize("format", FORMATS)
def test_a_cut_file_is_refused_wherever_it_is_cut(tmp_path, format):
    path = networks.classifier(tmp_path, format=format)
    content = path.read_bytes()
    for length in range(1, len(content) - 16, len(content) // 60):
        path.write_bytes(content[:length])
        with pytest.raises(NpuvetError):
            reading.read(path)


@pytest.mark.parametrize("format", FORMATS)
def test_damage_gives_a_model_or_a_refusal(tmp_path, format):
    path = networks.of_case(tmp_path, "residual_block/int8/input=1x2x2x1", format)
    content = path.read_bytes()

    @settings(max_examples=300 if IS_FULL else 40)
    @given(st.integers(0, len(content) - 1), st.integers(0, 255))
    def damaged(place, byte):
        path.write_bytes(content[:place] + bytes([byte]) + content[place + 1 :])
        try:
            outcome = npuvet.inspect_model(path).format
        except NpuvetError as error:
            outcome = str(error)
        assert outcome == format or outcome.startswith(f"cannot read {path}")

    damaged()


@pytest.mark.parametrize(
    ("tensor", "shape", "cause"),
    [(1, [9999, 8], "the file holds 32"), (0, [1 << 20, 1 << 20], "the limit is")],
)
def test_sizes_that_a_tflite_file_cannot_hold(tmp_path, tensor, shape, cause):
    path = networks.of_case(tmp_path, "fully_connected/int8/input=1x8/units=4")
    networks.edited(path, lambda model: setattr(model.subgraphs[0].tensors[tensor], "shape", shape))
    with pytest.raises(NpuvetError, match=cause):
        reading.read(path)


def test_sizes_that_an_onnx_file_cannot_hold(tmp_path):
    model = onnx.load(path := networks.encoder(tmp_path))
    model.graph.initializer[-1].dims[0] = 1 << 40
    onnx.save(model, path)
    with pytest.raises(NpuvetError, match="the file holds 1,024"):
        reading.read(path)


def test_external_weights_are_used_or_missed(tmp_path):
    path = networks.encoder(tmp_path)
    np.savez(tmp_path / "in.npz", ids=[[1, 4, 2]], attention_mask=[[1, 1, 0]])
    inputs = npuvet.Inputs(files=[tmp_path / "in.npz"])
    before = npuvet.run_model(path, inputs).outputs[0].arrays["out"]
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="w", size_threshold=99)
    assert (npuvet.run_model(path, inputs).outputs[0].arrays["out"] == before).all()
    assert npuvet.check_models([path], inputs).ok

    (tmp_path / "w").write_bytes(b"version https://git-lfs")
    with pytest.raises(NpuvetError, match="only 23 bytes"):
        reading.read(path)
    (tmp_path / "w").unlink()
    with pytest.raises(NpuvetError, match="w, which is missing"):
        reading.read(path)
