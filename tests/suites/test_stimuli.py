"""The inputs that npuvet draws for a real model are valid, and reach its signs and branches."""

import itertools

import numpy as np
import pytest

import npuvet
from npuvet import Inputs
from npuvet.formats import reading
from npuvet.reference import preparation
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.suites import stimuli
from tests import networks
from tests.networks import schema

onnxruntime = pytest.importorskip("onnxruntime")


@pytest.fixture(scope="module")
def runtimes():
    shared = ReferenceRuntimes()
    yield shared
    shared.close()


@pytest.fixture
def model(tmp_path):
    def write(text, **weights):
        heading = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>\ngraph '
        return networks.onnx_model(tmp_path / "model.onnx", heading + text, **weights)

    return write


def all_unlike(samples):
    return [[np.array([2.0**n])] for n in range(len(samples))]


def drawn(path, count=8, seed=0):
    """For each input of the model, its values in every sample. No reference weeds any out."""
    network = reading.read(path)
    shapes = preparation.generated_shapes(network, Inputs())
    samples = stimuli.generate(network.sized(shapes), shapes, count, seed, all_unlike)
    return list(map(np.array, zip(*samples, strict=True)))


def results(path, columns):
    session = onnxruntime.InferenceSession(path)
    names = [each.name for each in session.get_inputs()]
    samples = zip(*columns, strict=True)
    return [session.run(None, dict(zip(names, map(np.array, x), strict=True))) for x in samples]


X = "float[3, 5] x"
VALID = {
    "gather": f"({X}, int64[9] i) => (float[3, 9] y) {{ y = Gather<axis = 1>(x, i) }}",
    "offset": f"""({X}, int64[9] i) => (float[3, 9] y) <int64 two = {{2}}>
        {{ j = Add(i, two) y = Gather<axis = 1>(x, j) }}""",
    "offset as an attribute": f"""({X}, int64[9] i) => (float[3, 9] y)
        {{ n = Constant<value_ints = [2]>() j = Sub(i, n) y = Gather<axis = 1>(x, j) }}""",
    "stride": f"""({X}, int32[9] i) => (float[3, 9] y) <int32 two = {{2}}, int32 last = {{4}}>
        {{ j = Mul(two, i) k = Sub(last, j) y = Gather<axis = 1>(x, k) }}""",
    "float ids": f"""({X}, float[9] i) => (float[9, 5] y)
        {{ j = Cast<to = 7>(i) y = Gather(x, j) }}""",
    "first position": f"""({X}, int64 i) => (float[3, 3] y)
        <int64 zero = {{0}}, int64 three = {{3}}, int64 one = {{1}}>
        {{ r = Range(zero, three, one) j = Add(r, i) y = Gather<axis = 1>(x, j) }}""",
    "elements": f"({X}, int64[3, 4] i) => (float[3, 4] y) {{ y = GatherElements<axis = 1>(x, i) }}",
    "points": f"({X}, int64[9, 2] i) => (float[9] y) {{ y = GatherND(x, i) }}",
    "batches": f"({X}, int64[3, 1] i) => (float[3] y) {{ y = GatherND<batch_dims = 1>(x, i) }}",
    "joined points": f"""({X}, int64[9, 1] i, int64[9, 1] j) => (float[9] y)
        {{ k = Concat<axis = 1>(i, j) y = GatherND(x, k) }}""",
    "one hot": """(int64[9] i) => (float[9, 3] y) <int64 depth = {3}, float[2] v = {0, 1}>
        { y = OneHot(i, depth, v) }""",
    "reverse": f"""({X}, int64[3] n) => (float[3, 5] y)
        {{ y = ReverseSequence<time_axis = 1, batch_axis = 0>(x, n) }}""",
    "recurrent": """(float[3, 2, 4] x, int32[2] n, float[1, 6, 4] w, float[1, 6, 2] r)
        => (float[3, 1, 2, 2] y) { y = GRU<hidden_size = 2>(x, w, r, "", n) }""",
    "attention": """(float[1, 2, 16] q, float[1, 2, 8] k, float[1, 2, 8] v, float[1, 1, 3, 8] pk,
        float[1, 1, 3, 8] pv, int32[1] n, int32 total)
        => (float[1, 2, 16] y, float[1, 1, 5, 8] nk, float[1, 1, 5, 8] nv)
        { y, nk, nv = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(
            q, k, v, pk, pv, n, total) }""",
    "top k": f"({X}, int64[1] k) => (float[n, 5] y) {{ y, i = TopK<axis = 0>(x, k) }}",
    "declared top k": f"({X}, int64[1] k) => (float[3, 4] y) {{ y, i = TopK(x, k) }}",
    "tile": f"({X}, int64[2] n) => (float[a, b] y) {{ y = Tile(x, n) }}",
    "reflection": f'({X}, int64[4] n) => (float[a, b] y) {{ y = Pad<mode = "reflect">(x, n) }}',
    "declared pads": f"({X}, int64[4] n) => (float[4, 9] y) {{ y = Pad(x, n) }}",
    "reshape": "(float[4, 6] x, int64[3] n) => (float[a, b, c] y) { y = Reshape(x, n) }",
    "part of a shape": """(float[4, 6] x, int64[1] n) => (float[a, b] y) <int64[1] rest = {-1}>
        { s = Concat<axis = 0>(n, rest) y = Reshape(x, s) }""",
    "expand": "(float[3, 1] x, int64[3] n) => (float[a, b, c] y) { y = Expand(x, n) }",
    "fill": "(int64[2] n) => (float[a, b] y) { y = ConstantOfShape(n) }",
    "sizes": """(float[1, 2, 3, 3] x, int64[4] n) => (float[a, b, c, d] y)
        { y = Resize(x, "", "", n) }""",
    "scales": '(float[1, 2, 3, 3] x, float[4] n) => (float[1, 2, 7, 6] y) { y = Resize(x, "", n) }',
    "range": "(int64 a, int64 b, int64 c) => (int64[n] y) { y = Range(a, b, c) }",
    "slice": f"({X}, int64[2] a, int64[2] b) => (float[m, n] y) {{ y = Slice(x, a, b) }}",
    "split": f"""({X}, int64[2] n) => (float[3, a] y, float[3, b] z)
        {{ y, z = Split<axis = 1>(x, n) }}""",
    "reduce": f"({X}, int64[1] n) => (float[1, 5] y) {{ y = ReduceSum(x, n) }}",
    "squeeze": "(float[3, 1, 2] x, int64[1] n) => (float[a, b] y) { y = Squeeze(x, n) }",
    "cumulative": f"({X}, int64 n) => (float[3, 5] y) {{ y = CumSum(x, n) }}",
    "divisor": "(int32[64] a, int32[64] b) => (int32[64] y) { y = Div(a, b) }",
    "narrow divisor": "(uint8[999] a, uint8[999] b) => (uint8[999] y) { y = Mod(a, b) }",
    "moved divisor": """(int32[64] a, int32[64] b) => (int32[64] y) <int32 two = {2}>
        { c = Add(b, two) y = Mod(a, c) }""",
    "logarithm": f"({X}) => (float[3, 5] y) {{ t = Transpose<perm = [0, 1]>(x) y = Log(t) }}",
    "moved root": f"""({X}) => (float[3, 5] y) <float far = {{-300}}>
        {{ t = Sub(far, x) y = Sqrt(t) }}""",
    "fractional power": f"({X}) => (float[3, 5] y) <float e = {{1.5}}> {{ y = Pow(x, e) }}",
    "arc": f"({X}) => (float[3, 5] y) {{ y = Acosh(x) }}",
}


@pytest.mark.parametrize("name", VALID)
def test_a_runtime_takes_the_inputs_and_gives_finite_values_of_the_declared_shape(model, name):
    path = model(VALID[name])
    outputs = reading.read(path).outputs
    for result in results(path, drawn(path)):
        for edge, values in zip(outputs, result, strict=True):
            assert values.size
            assert np.isfinite(values).all()
            assert edge.free or values.shape == edge.shape


@pytest.mark.parametrize(
    ("name", "taken"),
    [
        ("gather", range(5)),
        ("offset", range(-2, 3)),
        ("offset as an attribute", range(2, 7)),
        ("stride", range(3)),
        ("float ids", range(3)),
        ("elements", range(5)),
        ("batches", range(5)),
        ("first position", range(3)),
        ("reverse", range(3, 6)),
        ("top k", range(1, 4)),
        ("divisor", set(range(-15, 16)) - {0}),
    ],
)
def test_the_whole_of_what_is_valid_is_drawn(model, name, taken):
    assert set(drawn(model(VALID[name]), count=32)[1].ravel()) == set(taken)


def test_each_axis_of_a_point_has_its_own_limit(model):
    assert drawn(model(VALID["points"]))[1].max(axis=(0, 1)).tolist() == [2, 4]


def test_no_place_is_written_twice(model):
    text = f"({X}, int64[12, 2] i, float[12] u) => (float[3, 5] y) {{ y = ScatterND(x, i, u) }}"
    assert {len(np.unique(each, axis=0)) for each in drawn(model(text))[1]} == {12}
    text = f"""({X}, int64[3, 4] i, float[3, 4] u) => (float[3, 5] y)
        {{ y = ScatterElements<axis = 1>(x, i, u) }}"""
    assert {len(set(row)) for each in drawn(model(text))[1] for row in each} == {4}


def test_a_length_covers_most_of_its_axis_and_at_times_all(model):
    text = """(float[batch, time] x, int64[batch] n) => (bool[batch, time] y)
        <int64 zero = {0}, int64 one = {1}, int64[1] last = {1}> {
        shape = Shape(x) time = Gather(shape, one) r = Range(zero, time, one)
        m = Unsqueeze(n, last) y = Less(r, m) }"""
    lengths = drawn(model(text), count=4)[1]
    assert 16 <= lengths.min() < lengths.max() == 32


def test_a_factor_of_a_size_is_positive_and_modest(model):
    text = """(float[8] x, float[2] scales) => (int64[n] y) <int64 zero = {0}, int64 one = {1}> {
        s = Gather(scales, one) e = Exp(x) w = Mul(e, s) c = Ceil(w)
        total = ReduceSum<keepdims = 0>(c) n = Cast<to = 7>(total) y = Range(zero, n, one) }"""
    x, scales = drawn(model(text))
    assert x.min() < 0
    assert 0.5 <= scales.min() < scales.max() <= 1


@pytest.mark.parametrize("shape", ["", "[1]", "[3]", "[4, 4]"])
@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_plain_integers_have_both_signs_and_zeros_and_do_not_overflow(model, dtype, shape):
    (x,) = drawn(model(f"({dtype}{shape} x) => ({dtype}{shape} y) {{ y = Mul(x, x) }}"), count=4)
    assert set(np.sign(x).ravel()) == {-1, 0, 1}
    assert int(np.abs(x).max()) ** 2 <= np.iinfo(dtype).max


def test_exponents_and_shifts_keep_a_result_within_its_type(model):
    a, b = drawn(model("(int32[64] a, int32[64] b) => (int32[64] y) { y = Pow(a, b) }"))
    assert b.min() == 0 > a.min()
    assert np.abs(a.astype(float) ** b).max() < 2**31
    text = '(uint8[64] a, uint8[64] b) => (uint8[64] y) { y = BitShift<direction = "LEFT">(a, b) }'
    a, b = drawn(model(text))
    assert 0 == b.min() < b.max()
    assert (a.astype(int) << b).max() < 256


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_flags_take_each_combination_and_each_value_at_once(model, runtimes, count):
    flags = ", ".join(f"bool{'[1]' * (n % 2)} f{n}" for n in range(count))
    steps = " ".join(f"x{n + 1} = Where(f{n}, x{n}, x0)" for n in range(count))
    path = model(f"(float[2] x0, {flags}) => (float[2] x{count}) {{ {steps} }}")
    samples = preparation.prepare("", reading.read(path), Inputs(), runtimes).samples
    settings = [tuple(flag.item() for flag in sample[1:]) for sample in samples]
    assert set(settings) == set(itertools.product([False, True], repeat=count))
    assert settings[:2] == [(True,) * count, (False,) * count]


def test_flags_keep_their_combinations_where_the_answers_are_alike(model, runtimes):
    path = model("(bool a, bool b, bool c) => (bool y) { d = And(a, b) y = And(c, d) }")
    samples = preparation.prepare("", reading.read(path), Inputs(), runtimes).samples
    assert len({tuple(map(bool, sample)) for sample in samples}) == 8


@pytest.mark.parametrize("op", ["Equal", "Less", "GreaterOrEqual"])
@pytest.mark.parametrize(("dtype", "shape"), [("int32", ""), ("int64", "[6]"), ("float", "[2, 3]")])
def test_a_compared_input_takes_the_constant_and_both_its_sides(model, op, dtype, shape):
    text = f"""({dtype}{shape} x) => (bool[n] y) <float c = {{700}}, int64[1] flat = {{-1}}>
        {{ f = Cast<to = 1>(x) r = Reshape(f, flat) y = {op}(r, c) }}"""
    (x,) = drawn(model(text))
    assert set(np.sign(x - 700).ravel()) == {-1, 0, 1}


def test_a_mode_takes_each_constant_with_each_value_of_a_flag(model):
    text = """(int64 mode, bool flag) => (bool y) <int64 a = {40}, int64 b = {41}>
        { p = Equal(mode, a) q = Equal(mode, b) r = Or(p, q) y = And(r, flag) }"""
    pairs = zip(*drawn(model(text)), strict=True)
    assert set(pairs) == set(itertools.product(range(39, 43), [False, True]))


def test_where_a_branch_refuses_the_values_milder_ones_are_drawn(model, runtimes):
    text = """(bool flag, float[3, 5] x, int64 n) => (float[3, m] y) <int64[1] zero = {0}> {
        k = Unsqueeze(n, zero)
        y = If(flag) <then_branch = a () => (float[3, m] p) { p, i = TopK(x, k) },
                      else_branch = b () => (float[3, m] q) { q = Neg(x) }> }"""
    path = model(text)
    samples = preparation.prepare("", reading.read(path), Inputs(), runtimes).samples
    assert {bool(flag) for flag, *_ in samples} == {False, True}
    assert results(path, list(zip(*samples, strict=True)))


def test_a_random_op_does_not_end_the_search_for_a_range(model, runtimes):
    text = """(float[16] x) => (float[16] y, float[16] r) <float c = {9}, float tiny = {0}>
        { a = Sub(x, c) y = Relu(a) n = RandomNormalLike(x) r = Mul(n, tiny) }"""
    samples = preparation.prepare("", reading.read(model(text)), Inputs(), runtimes).samples
    assert np.max(samples) > 9


def test_masks_stay_ones_and_then_zeros(tmp_path):
    _, masks = drawn(networks.encoder(tmp_path))
    assert masks[0].all()
    assert set(masks.ravel()) == {0, 1}
    assert (np.diff(masks) <= 0).all()


def test_only_data_is_plain(model):
    text = """(float[3, 5] x, int64[2] index, int64[1] k, bool flag, int32[5] the_mask, int32 mode,
        int32[4] a, int32[4] divisor) => (float[2, n] y, int32[4] q, bool z) <int32 c = {3}> {
        g = Gather(x, index) y, i = TopK(g, k) q = Div(a, divisor)
        e = Equal(mode, c) z = And(e, flag) }"""
    network = reading.read(model(text))
    assert [x.name for x in network.inputs if stimuli.is_plain_data(network, x)] == ["x", "a"]


def tflite(folder, kind, options, inputs, result):
    """One op, all of whose operands are inputs. Those with a tuple for a shape are floats."""

    def change(model):
        graph, count = model.subgraphs[0], len(inputs)
        graph.tensors = [
            schema.TensorT(
                name=f"t{n}",
                shape=list(shape),
                type=schema.TensorType.INT32 * isinstance(shape, list),
            )
            for n, shape in enumerate([*inputs, result])
        ]
        operator = graph.operators[0]
        graph.inputs = operator.inputs = list(range(count))
        graph.outputs = operator.outputs = [count]
        model.signatureDefs = None
        if options:
            operator.builtinOptionsType = getattr(
                schema.BuiltinOptions, type(options).__name__[:-1]
            )
            operator.builtinOptions = options

    path = networks.of_case(folder, "fully_connected/float32/input=1x4/units=2")
    return networks.edited(networks.with_operator(path, 0, kind), change)


TFLITE = {
    "GATHER": (schema.GatherOptionsT(axis=1), [(3, 5), [9]], (3, 9)),
    "GATHER_ND": (None, [(3, 5), [9, 2]], (9,)),
    "REVERSE_SEQUENCE": (schema.ReverseSequenceOptionsT(seqDim=1), [(3, 5), [3]], (3, 5)),
    "DYNAMIC_UPDATE_SLICE": (None, [(3, 5), (1, 2), [2]], (3, 5)),
    "MIRROR_PAD": (schema.MirrorPadOptionsT(), [(3, 5), [2, 2]], (4, 9)),
    "RESHAPE": (None, [(4, 6), [2]], (8, 3)),
    "SLICE": (None, [(3, 5), [2], [2]], (2, 2)),
    "SUM": (schema.ReducerOptionsT(), [(3, 5), [1]], (5,)),
    "TILE": (None, [(3, 5), [2]], (6, 5)),
    "TRANSPOSE": (None, [(2, 3, 5), [3]], (5, 2, 3)),
    "FLOOR_MOD": (None, [[64], [64]], [64]),
    "RSQRT": (None, [(64,)], (64,)),
}


@pytest.mark.parametrize("kind", TFLITE)
def test_tflite_takes_the_inputs_too(tmp_path, kind):
    from ai_edge_litert.interpreter import Interpreter

    path = tflite(tmp_path, kind, *TFLITE[kind])
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    for sample in zip(*drawn(path), strict=True):
        for number, values in enumerate(sample):
            interpreter.set_tensor(number, values)
        interpreter.invoke()
        result = interpreter.get_tensor(len(sample))
        assert result.shape == tuple(TFLITE[kind][2])
        assert np.isfinite(result).all()


def shapes(model, declared, **given):
    names = ", ".join(f"float[{axes}] {name}" for name, axes in zip("abcd", declared, strict=False))
    network = reading.read(model(f"({names}) => (float y) {{ y = ReduceSum<keepdims = 0>(a) }}"))
    return preparation.generated_shapes(network, Inputs(shapes=given))


DECODER = ["batch, seq", "batch, 2, past", 'batch, "past + seq"']


@pytest.mark.parametrize(
    ("declared", "given", "wanted"),
    [
        (DECODER, {}, [(1, 32), (1, 2, 32), (1, 64)]),
        (DECODER, {"a": (2, 1), "b": (2, 2, 0)}, [(2, 1), (2, 2, 0), (2, 1)]),
        (DECODER, {"a": (3, 2), "c": (3, 9)}, [(3, 2), (3, 2, 7), (3, 9)]),
        (DECODER, {"c": (1, 10)}, [(1, 5), (1, 2, 5), (1, 10)]),
        (["1, seq", "1, past_seq", '1, "past_seq + 1"'], {}, [(1, 1), (1, 32), (1, 33)]),
        (["1, seq", "1, past_seq", "1, total_seq"], {"b": (1, 0)}, [(1, 32), (1, 0), (1, 32)]),
        (['1, "2*n"', '1, "3*n"'], {"a": (1, 8)}, [(1, 8), (1, 12)]),
        (["1, h", '1, "floor(h/2)"'], {"a": (1, 7)}, [(1, 7), (1, 3)]),
        (["m, k", "k, n"], {}, [(1, 32), (32, 32)]),
        (['1, "max-length"', '1, "9**9**9"', '1, "exit(1)"', '1, "n/0"'], {}, [(1, 32)] * 4),
        (['1, "?"', '1, "?"'], {"a": (1, 3)}, [(1, 3), (1, 32)]),
    ],
)
def test_axes_are_solved_from_their_names(model, declared, given, wanted):
    assert shapes(model, declared, **given) == wanted


def test_a_cache_may_be_empty(model):
    text = """(float[1, past, 4] p, float[1, seq, 4] x, float[1, "past + seq", 1] m)
        => (float[1, total, 4] y) { c = Concat<axis = 1>(p, x) y = Mul(c, m) }"""
    path = model(text)
    check = npuvet.check_models([path], Inputs(shapes={"p": (1, 0, 4)}, count=2))
    assert {result.verdict for result in check.results} == {"pass"}
    with pytest.raises(npuvet.NpuvetError, match="from 0 to"):
        npuvet.check_models([path], Inputs(shapes={"p": (1, -1, 4)}))
