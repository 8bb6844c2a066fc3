"""`check` reads the rarer forms of ONNX and TFLite files as their formats define them."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import npuvet
from npuvet import Criteria, Inputs, NpuvetError, Verdict
from npuvet.formats import reading
from npuvet.formats.importing import UnimportableError
from npuvet.formats.onnx import opsets
from npuvet.formats.onnx.ops import BY_NAME
from npuvet.formats.steps import Plan
from npuvet.link.device import Device
from npuvet.reference import translation
from tests.c.folders import network as c_network, source as c_source
from tests.check.faulty import checked
from tests.networks import schema
from tests.tflite_files import File

FEW = Inputs(count=3)


def is_exact(path):
    """Whether npuvet computes the last step itself."""
    network = reading.read(path)

    def values(edge):
        return network.constant(edge) if edge.is_constant else np.ones(edge.shape, edge.type)

    try:
        translation.imported(network, Plan(network).steps[-1], values)
    except UnimportableError:
        return False
    return True


def test_a_declared_size_of_zero_is_no_free_axis(model):
    path = model("""(float[1, 0, 4] p, float[-1, 2, 4] x) => (float[1, 2, 4] y, float[1, 0, 4] z)
        { y = Concat<axis = 1>(p, x) z = Identity(p) }""")
    network = reading.read(path)
    described = [edge.describe() for edge in (*network.inputs, network.outputs[1])]
    assert described == ["float32[1, 0, 4]", "float32[?, 2, 4]", "float32[1, 0, 4]"]
    assert checked(path).verdict is Verdict.PASS


QUANTIZED = """(uint8[1, 1, 4, 4] x) => (uint8[a, b, c, d] y)
<float s = {0.05}, uint8 z = {100}, float half = {0.5}, uint8 two = {2}, uint8 low = {2},
 uint8 high = {14}, uint8[4] scales = {4, 4, 6, 6}, int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}>
{ real = DequantizeLinear(x, s, z) %s y = QuantizeLinear(result, s, z) }"""
LIMITS = "lo = DequantizeLinear(low, half, two) hi = DequantizeLinear(high, half, two)"


@pytest.mark.parametrize(
    "text",
    [
        f"{LIMITS} result = Clip(real, lo, hi)",
        f"{LIMITS} result = Pad(real, pads, lo)",
        "by = DequantizeLinear(scales, half, two) result = Resize(real, , by)",
    ],
    ids=["limits", "filler", "scales"],
)
def test_an_operand_that_steers_a_quantized_op_is_taken_dequantized(model, text):
    (result,) = checked(model(QUANTIZED % text)).ops
    assert (result.verdict, result.reference) == ("pass", "")


def test_a_quantized_softmax_is_over_the_last_axis_by_default(model):
    path = model("""(uint8[2, 3, 4] x) => (uint8[2, 3, 4] y)
        <float s = {0.05}, uint8 z = {100}, float t = {0.00390625}, uint8 u = {0}>
        { y = com.microsoft.QLinearSoftmax<opset = 11>(x, s, z, t, u) }""")
    (result,) = checked(path).ops
    assert (result.verdict, result.reference) == ("pass", "")


def test_an_op_that_changed_after_the_known_opset_has_no_exact_reference(model, monkeypatch):
    gemm = "(float[2, 4] x) => (float[2, 4] y) { y = Gemm(x, w) }"
    assert is_exact(model(gemm, 29, w=(4, 4)))
    monkeypatch.setattr(opsets, "NEWEST_KNOWN", 28)
    assert not is_exact(model(gemm, 29, w=(4, 4)))
    relu, newest = "(float[4] x) => (float[4] y) { y = Relu(x) }", onnx.defs.onnx_opset_version()
    assert is_exact(model(relu, newest))
    assert not is_exact(model(relu, max(newest, opsets.NEWEST_KNOWN) + 1))
    for each in onnx.defs.get_all_schemas_with_history():
        if each.name in BY_NAME and not each.domain:
            is_known = opsets.is_known(helper.make_node(each.name, [], []), each.since_version)
            assert is_known == (each.since_version <= opsets.NEWEST_KNOWN)


def test_a_quantizer_that_divides_in_half_precision_has_no_exact_reference(model):
    text = """(float[4] x) => (uint8[4] y) <float s = {0.3}, uint8 z = {0}>
        { y = QuantizeLinear<precision = %d>(x, s, z) }"""
    assert is_exact(model(text % onnx.TensorProto.FLOAT, 23))
    assert not is_exact(model(text % onnx.TensorProto.FLOAT16, 23))


def window(kind, size, kernel, stride, mode, more=""):
    given = f'kernel_shape = [{kernel}], strides = [{stride}], auto_pad = "{mode}"{more}'
    operands = "x, w" if "Conv" in kind else "x"
    inputs = f"float[1, 1, {size}] x" + f", float[1, 1, {kernel}] w" * ("Conv" in kind)
    return f"({inputs}) => (float[1, 1, n] y) {{ y = {kind}<{given}>({operands}) }}"


CEIL = ", ceil_mode = 1"
SQUEEZE = "(float[%s] x) => (float[] y) <int64[0] a = {}> { y = Squeeze(x, a) }"
PRELU = "(float[%s] x, float[3] s) => (float[] y) { y = PRelu(x, s) }"
BRANCH = "branch = g () => (float[3] a) { a = ReduceL2<noop_with_empty_axes = 1>(x) }"
DISPUTED = {
    "conv_that_skips": (window("Conv", 8, 1, 4, "SAME_UPPER"), 17),
    "pool_that_skips": (window("AveragePool", 8, 1, 4, "SAME_UPPER"), 17),
    "max_pool_that_skips": (window("MaxPool", 8, 1, 4, "SAME_LOWER"), 17),
    "valid_and_ceil": (window("MaxPool", 5, 2, 2, "VALID", CEIL), 22),
    "window_past_the_end": (window("MaxPool", 6, 1, 2, "NOTSET", CEIL), 17),
    "dilated_lp_pool": (window("LpPool", 7, 3, 1, "SAME_UPPER", ", dilations = [2]"), 19),
    "transposed": (window("ConvTranspose", 4, 1, 2, "SAME_UPPER"), 17),
    "in_a_branch": (
        f"(float[3] x, bool c) => (float[3] y) {{ y = If<then_{BRANCH}, else_{BRANCH}>(c) }}",
        18,
    ),
    "old_prelu": (PRELU % "2, 3, 3", 6),
    "squeeze": (SQUEEZE % "1, 3, 1", 17),
    "reduction": ("(float[3] x) => (float[3] y) { y = ReduceL1<noop_with_empty_axes = 1>(x) }", 18),
    "unsorted": (
        "(float[2, 20] x) => (float[2, 5] y) <int64[1] k = {5}> { y, i = TopK<sorted = 0>(x, k) }",
        17,
    ),
}


@pytest.mark.parametrize("name", DISPUTED)
def test_an_op_on_which_the_sources_disagree_has_no_exact_reference(model, name):
    path = model(*DISPUTED[name])
    assert reading.read(path).operations[0].dispute
    assert not is_exact(path)


@pytest.mark.parametrize(
    ("text", "opset"),
    [
        (window("Conv", 8, 1, 2, "SAME_UPPER"), 17),
        (window("Conv", 8, 1, 2, "SAME_LOWER"), 17),
        (window("MaxPool", 8, 1, 2, "SAME_UPPER"), 17),
        (window("MaxPool", 6, 2, 2, "VALID", CEIL), 17),
        (window("MaxPool", 5, 2, 2, "NOTSET", CEIL), 17),
        (window("MaxPool", 6, 1, 2, "NOTSET", CEIL), 22),
        (PRELU % "2, 3, 3", 7),
        (PRELU % "2, 3", 6),
        (SQUEEZE % "2, 3", 17),
    ],
)
def test_its_neighbours_keep_theirs(model, text, opset):
    assert is_exact(model(text, opset))


@pytest.mark.full(but=["MaxPool"])
@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool"])
def test_a_dilated_pool_is_judged_exactly(model, kind):
    text = f"""(float[1, 2, 7, 7] x) => (float[1, 2, 7, 7] y)
        {{ y = {kind}<kernel_shape = [3, 3], dilations = [2, 2], %s>(x) }}"""
    (result,) = checked(model(text % "pads = [2, 2, 2, 2]", 19)).ops
    assert (result.verdict, result.reference) == ("pass", "")
    (result,) = checked(model(text % 'auto_pad = "SAME_UPPER"', 19), "openvino").ops
    assert (result.verdict, result.reference) == ("pass", "")


@pytest.mark.parametrize("places", [[1, 6], [[0, 1], [1, 2]]], ids=["flat", "coordinates"])
def test_a_sparse_initializer_is_a_constant(model, places):
    def with_weights(places):
        whole = onnx.load(path := model("(float[1, 2] x) => (float[1, 4] y) { y = MatMul(x, w) }"))
        values = numpy_helper.from_array(np.float32([2, 3]), "w")
        sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(places), [2, 4])
        whole.graph.sparse_initializer.append(sparse)
        onnx.save(whole, path)
        return path

    network = reading.read(path := with_weights(np.int64(places)))
    assert network.constant(network.operations[0].inputs[1]).tolist() == [
        [0, 2, 0, 0],
        [0, 0, 3, 0],
    ]
    assert checked(path).verdict is Verdict.PASS
    with pytest.raises(NpuvetError, match="indices that do not fit"):
        reading.read(with_weights(np.int64([1, 8])))


def test_external_buffers_are_read_from_beside_the_model(tmp_path):
    file = File()
    graph = file.subgraph()
    weights = graph.tensor([4], externalBuffer=7)
    graph.gives(graph.op("MUL", [graph.input([4]), weights], [4]))
    file.model.externalBufferGroups = [schema.ExternalBufferGroupT(x) for x in ("", "weights.bin")]
    file.model.externalBuffers = [schema.ExternalBufferT(7, 1, 8, 16, "unpacked")]
    path = file.save(tmp_path / "model.tflite")
    with pytest.raises(NpuvetError, match=r"weights\.bin, which is missing"):
        reading.read(path)
    np.arange(6, dtype=np.float32).tofile(tmp_path / "weights.bin")
    np.save(tmp_path / "x.npy", np.ones(4, np.float32))
    (outputs,) = npuvet.run_model(path, Inputs(files=[tmp_path / "x.npy"])).outputs
    assert [x.tolist() for x in outputs.arrays.values()] == [[2, 3, 4, 5]]
    assert checked(path).verdict is Verdict.PASS
    file.model.externalBuffers[0].packing = "tiled"
    with pytest.raises(NpuvetError, match="external buffers are packed as 'tiled'"):
        reading.read(file.save(path))


def first_cut(path):
    plan = Plan(reading.read(path))
    content = plan.part(plan.steps[-1:], plan.steps[-1].outputs, {}).content
    return schema.ModelT.InitFromPackedBuf(content, 0)


def test_custom_options_after_the_flatbuffer_go_into_a_cut(tmp_path):
    file = File()
    graph = file.subgraph()
    graph.gives(graph.op("CUSTOM", [graph.input([4])], [4]))
    (operator,) = graph.table.operators
    operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize = 4096, 7
    path = file.save(tmp_path / "model.tflite")
    path.write_bytes(path.read_bytes().ljust(4096, b"\0") + b"options")
    (operator,) = first_cut(path).subgraphs[0].operators
    assert (bytes(operator.customOptions), operator.largeCustomOptionsOffset) == (b"options", 0)


@pytest.fixture
def blockwise(tmp_path):
    file, random = File(), np.random.default_rng(0)
    graph = file.subgraph()
    x = graph.op("ABS", [graph.input([1, 64])], [1, 64])
    scales = graph.constant(np.float16(random.uniform(0.01, 0.02, (8, 2))))
    blocks = schema.QuantizationParametersT(
        detailsType=schema.QuantizationDetails.BlockwiseQuantization,
        details=schema.BlockwiseQuantizationT(scales, -1, 32),
    )
    packed = random.integers(0, 256, 8 * 32, np.uint8)
    weights = graph.constant(packed, [8, 64], "int4", quantization=blocks)
    options = schema.FullyConnectedOptionsT()
    graph.gives(graph.op("FULLY_CONNECTED", [x, weights, -1], [1, 8], options=options))
    file.model.operatorCodes[-1].version = 12
    return file.save(tmp_path / "blocks.tflite")


def test_a_cut_has_the_scales_of_weights_in_blocks(blockwise):
    graph = first_cut(blockwise).subgraphs[0]
    details = graph.tensors[graph.operators[0].inputs[1]].quantization.details
    assert (graph.tensors[details.scales].shape.tolist(), details.zeroPoints) == ([8, 2], -1)
    assert not any(result.unexpected for result in checked(blockwise).results)


@pytest.mark.parametrize("shape", ["[4, 8]", "[1]", ""])
def test_a_wrong_bool_output_is_a_failure_with_a_diagnosis(model, monkeypatch, shape):
    collect = Device.collect

    def inverted(device):
        outcome = collect(device)
        if str(device.connection.target) == "onnxruntime":
            outcome.runs = [[np.asarray(~y)] for (y,) in outcome.runs]
        return outcome

    monkeypatch.setattr(Device, "collect", inverted)
    path = model(f"(float{shape} a, float{shape} b) => (bool{shape} y) {{ y = Greater(a, b) }}")
    (found,) = npuvet.check_models([path], FEW, out=path.with_name("out")).models
    assert (found.verdict, found.first_wrong_op) == ("fail", 0)
    assert "wrong values are" in found.ops[0].diagnosis
    npuvet.write_report(path.with_name("out"))


@pytest.mark.parametrize(
    ("on_device", "no_fallback", "verdict"),
    [(["A"], False, "pass"), (["A"], True, "fail"), ([], False, "unsupported"), ([], True, "fail")],
)
def test_a_compiled_model_that_falls_back(tmp_path, monkeypatch, on_device, no_fallback, verdict):
    collect = Device.collect

    def fallen_back(device):
        outcome = collect(device)
        if outcome.runs and device.connection.target.name == "c":
            outcome.on_device, outcome.fallen_back = on_device, ["B"]
            outcome.runs = outcome.runs if on_device else []
        return outcome

    monkeypatch.setenv("NPUVET_C_CACHE", str(tmp_path / "objects"))
    monkeypatch.setattr(Device, "collect", fallen_back)
    folder, source = c_network(tmp_path, "stai"), c_source(tmp_path)
    check = npuvet.check_models([folder], FEW, Criteria(no_fallback=no_fallback), reference=source)
    assert check.models[0].verdict == verdict
