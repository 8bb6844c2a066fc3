"""Reading a spec, and what follows from it, with no device."""

import re

import numpy as np
import pytest

import npuvet
from npuvet import NpuvetError
from npuvet.compilers.kernel.expression import Expression
from npuvet.compilers.kernel.spec import OPS, Spec
from npuvet.formats.opencl.layout import Pattern
from npuvet.runner.trial import CaseTrial
from npuvet.suites.catalog import find_case
from tests.opencl.specs import EXAMPLES, config_of, faulty, shape, written


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("ceil(N / 4)", 3),
        ("round_up(N, 8) >> 1", 8),
        ("N / 3 * 3 // 2 % 4", 1),
        ("ceil((N * 10000000000000000 + 1) / 10000000000000000)", 11),
        ("-shape[-1] if 1 < N <= 10 and not mode in ['a', 'b'] else 0", -3),
        ("max(prod(shape), 2) == 6 or 1 / 0", True),
    ],
)
def test_an_expression_is_computed_exactly(text, value):
    assert Expression("key", text).value({"N": 10, "shape": (2, 3), "mode": "c"}) == value


@pytest.mark.parametrize(
    "text",
    ["open('x')", "N.real", "9 ** 9", "[x for x in N]", "'a' * N", "1 << 64", "N / 0", "(" * 300],
)
def test_an_expression_is_no_python(text):
    with pytest.raises(NpuvetError, match=r"^key: "):
        Expression("key", text).value({"N": 10})


def test_a_layout_pads_blocks_and_orders():
    values = np.arange(1, 7).reshape(3, 2)
    layout = Pattern.parse("(n n2) k -> n (k n2)").of(values.shape)
    assert layout.packed(values).tolist() == [[1, 3, 2, 4], [5, 0, 6, 0]]
    assert (layout.unpacked(layout.packed(values), values.shape) == values).all()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("format = 1", "", "format: it is missing"),
        ("format = 1", "format = 2", "format: it is from a newer npuvet"),
        ("format = 1", "format = = 1", "is not TOML"),
        ("op =", "opp =", "opp: there is no such key"),
        ('"fully_connected"', '"dense"', "op: it is one of"),
        ("faulty.cl", "absent.cl", "source: cannot read"),
        ("op =", 'includes = ["nowhere"]\nop =', "includes: "),
        ("op =", 'type = "float64"\nop =', "type: for fully_connected it is one of"),
        ("op =", 'options = "-I."\nop =', "options: give the folder"),
        ("op =", 'defines = { A = "Q" }\nop =', "defines.A: there is no Q"),
        (', units = "N"', "", "case.units: it is missing"),
        ("op =", 'sweep = { activation = ["gelu"] }\nop =', "sweep.activation: activation is one"),
        ("op =", "sweep = { Q = [1] }\nop =", "sweep.Q: "),
        ("op =", "sweep = { M = [1.5] }\nop =", "sweep.M: it takes whole numbers"),
        ("op =", "sweep = { M = 0, K = 1, N = 1 }\nop =", "kernel[0]: no case of the sweep"),
        ('global = ["M", "N"]', "", "kernel[0].global: it is missing"),
        ('["M", "N"]', '["M", "N / 4"]', "kernel[0].global: with N = 7, N / 4 is 1.75"),
        ('["M", 1]', "[1]", "kernel[0].local: it needs as many"),
        ('["M", 1]', "true", "kernel[0].local: expected"),
        ('"weights"', '"wieghts"', "kernel[0].args.w: there is no wieghts"),
        ('"weights"', '{ tensor = "weights", lay = "" }', "kernel[0].args.w.lay: there is no such"),
        ('"weights"', '{ tensor = "weights", layout = "n -> n" }', "w.layout: it has 1 axes"),
        ('"weights"', '{ tensor = "weights", layout = "n k -> k" }', "w.layout: each name"),
        ('"output"', '"NULL"', "kernel[0].args: output is no argument"),
    ],
)
def test_a_mistake_names_its_key(tmp_path, old, new, words):
    def use(path):
        config = config_of(path)
        config.spec.cases(0) if "M = 0" in new else CaseTrial(
            find_case(shape(3, 5, 7)), config
        ).model

    with pytest.raises(NpuvetError, match=f"spec.toml.*{re.escape(words)}"):
        use(faulty(tmp_path, "sound", (old, new)))


def test_each_kernel_meets_every_tail_of_every_size_that_it_takes():
    layers = [case.spec for case in Spec(EXAMPLES / "dense.toml").cases(0)]
    for is_row in (True, False):
        own = [x for x in layers if (x.input[0] == 1) is is_row]
        assert {x.input[1] for x in own} & {x.units for x in own} >= {*range(1, 18), 63, 64, 65}
        assert len({(x.bias, x.activation) for x in own}) == 4
    assert {x.input[0] for x in layers} >= set(range(1, 18))


def test_a_condition_bounds_the_sweep_and_any_other_case_is_left_out(tmp_path):
    when = 'when = "M % 16 == 0 and K % 32 == 0 and N % 64 == 0"\nglobal'
    spec = Spec(faulty(tmp_path, "sound", ("global", when)))
    layers = [case.spec for case in spec.cases(0)]
    assert all(x.input[0] % 16 == x.input[1] % 32 == x.units % 64 == 0 for x in layers)
    assert len({x.input[0] for x in layers}) > 3
    assert "no kernel's `when` holds" in spec.exclusion(find_case(shape(16, 32, 63)))
    assert "bias=no" in spec.exclusion(find_case(shape(16, 32, 64, "/bias=no")))


def test_a_kernel_that_no_case_reaches_is_an_error(tmp_path):
    path = faulty(tmp_path, "sound", ("op =", "sweep = { M = [1, 2], K = 3, N = 4 }\nop ="))
    text = path.read_text()
    path.write_text(text + text[text.index("[[kernel]]") :])
    with pytest.raises(NpuvetError, match=r"kernel\[1\]: no case"):
        Spec(path).cases(0)


def test_files_may_have_a_byte_order_mark_and_windows_line_ends(tmp_path):
    for path in EXAMPLES.iterdir():
        if path.is_file():
            content = path.read_bytes().replace(b"\n", b"\r\n")
            (tmp_path / path.name).write_bytes(b"\xef\xbb\xbf" + content)
    for name in ("dense.toml", "row_energy.toml"):
        assert Spec(tmp_path / name).digest == Spec(EXAMPLES / name).digest


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("return x.nothing", "function.name: on x of [2, 3], gain of [], row_energy raised"),
        ("return None", "function.name: row_energy must return an array"),
        ("return (-x * x) ** 0.5", "function.inputs: the function gives NaN"),
        ("return )", "function.file: "),
    ],
)
def test_a_broken_function_names_its_key(tmp_path, body, words):
    (tmp_path / "row_energy.cl").write_text("")
    (tmp_path / "row_energy.py").write_text(f"def row_energy(x, gain):\n    {body}\n")
    spec = written(tmp_path, (EXAMPLES / "row_energy.toml").read_text())
    with pytest.raises(NpuvetError, match=re.escape(words)):
        CaseTrial(find_case("function/float32/sizes=2x3"), config_of(spec))


def test_a_first_spec_guesses_the_arguments_and_overwrites_nothing(tmp_path):
    path = npuvet.write_kernel_spec(EXAMPLES / "dense.cl", out=tmp_path / "dense.toml")
    lines = {line.partition("  #")[0] for line in path.read_text().splitlines()}
    assert lines >= {'x = "input"', 'bias = "bias"', 'y = "output"', 'K = "K"', 'name = "dense"'}
    assert 'parts = { local = "TODO" }' in lines
    with pytest.raises(NpuvetError, match=r"kernel\[0\].when: fill in the TODO"):
        Spec(path)
    with pytest.raises(NpuvetError, match="already exists"):
        npuvet.write_kernel_spec(EXAMPLES / "dense.cl", out=path)


@pytest.mark.parametrize("op", OPS)
def test_any_op_has_a_first_spec_from_which_a_case_can_be_planned(tmp_path, op):
    source = tmp_path / "any.cl"
    source.write_text("kernel void any(global const float *x, global float *y) {}")
    path = npuvet.write_kernel_spec(source, op=op)
    sizes = re.findall(r'"([A-Z])"', path.read_text())
    listed = "".join(f"\n{name} = 4" for name in dict.fromkeys(sizes))
    path = written(tmp_path, path.read_text(), ('["TODO"]', "[1]"), ("[sweep]", f"[sweep]{listed}"))
    config = config_of(path)
    trial = CaseTrial(config.spec.cases(0)[0], config)
    if len(trial.built.graph.outputs) > 1:
        with pytest.raises(NpuvetError, match="output2 is no argument"):
            _ = trial.model
    else:
        assert trial.model.content
