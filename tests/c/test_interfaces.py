"""Each interface, on networks written for the test."""

import subprocess

import numpy as np
import pytest

import npuvet
from npuvet import NpuvetError, Verdict
from npuvet.formats.c import declarations, stai
from npuvet.formats.network import MalformedError
from npuvet.reports.inspection import lines, record
from tests.c.folders import SOURCES, WEIGHTS, network, opened, run_on
from tests.networks import onnx_model
from tests.programs import device

X = np.arange(16) - 5.0


@pytest.mark.full(but=["c-*"])
@pytest.mark.parametrize("name", ["tvm_stm32", "tvm_aot", "stai"])
def test_it_computes_its_layer(name, target, source, trial, tmp_path):
    model = opened(network(tmp_path, name), target, source if name == "tvm_aot" else None)
    outcome = trial(model, target, X)
    assert outcome.ending.value == "done", outcome.message
    assert outcome.runs[0][0].tolist() == [(X @ WEIGHTS).tolist()]


def test_a_shared_library_passes_check(source, tmp_path):
    folder, library = network(tmp_path, "tvm_aot"), tmp_path / "libdigits.so"
    flags = ["-shared", "-fPIC", "-Wl,-soname,libdigits.so.1", "-Iinclude", "-Idata/tables"]
    subprocess.run(["cc", *flags, "tvm_aot.c", "-o", library], cwd=folder, check=True)
    assert npuvet.check_models([library], reference=source).models[0].verdict is Verdict.PASS


def test_a_header_beside_a_library_tells_that_it_returns_a_status(source, trial, tmp_path):
    (tmp_path / "net.h").write_text("int entry(const float *x, float *y);")
    (tmp_path / "net.c").write_text("int entry(const float *x, float *y) { return 3; }")
    subprocess.run(["cc", "-shared", "net.c", "-o", "net.so"], cwd=tmp_path, check=True)
    outcome = trial(opened(tmp_path / "net.so", None, source), "c", X)
    assert "returned status 3" in outcome.message


def test_a_boards_python_runs_it(board_python, source, tmp_path):
    with device("c", python=board_python) as board:
        outcome = run_on(board, opened(network(tmp_path, "function"), None, source), X)
    assert outcome.runs[0][0].tolist() == [(X @ WEIGHTS).tolist()]


def test_inspect_shows_what_the_network_says_of_itself(tmp_path):
    scales = {"IN_SCALE": "0.5f", "IN_ZERO": -3, "OUT_SCALE": "0.25f", "OUT_ZERO": 7}
    found = npuvet.inspect_model(network(tmp_path, "tvm_stm32", ELEMENT="int8_t", **scales))
    told = record(found)
    said = [told[key] for key in ("name", "date", "revision", "tool_version", "api_version")]
    assert said == ["digits", "02/03/2024 04:05:06", "v1", "0.18.0", "1.0.0.0"]
    assert (told["nodes"], told["peak_activation_bytes"], told["parameter_bytes"]) == (3, 128, 640)
    assert [x for x in lines(found) if x.startswith(("ops", "nodes"))] == ["nodes       3"]
    assert "input       input0  int8[1, 4, 4, 1]  scale 0.5, zero point -3" in lines(found)
    assert "output      output0  int8[1, 10]  scale 0.25, zero point 7" in lines(found)


@pytest.mark.full(but=["c"])
def test_workers_do_not_share_a_static_arena(target, source, tmp_path):
    stress = npuvet.Stress(workers=3, runs=600, reload=150)
    folder = network(tmp_path, "function")
    soak = npuvet.soak_models([folder], stress=stress, target=target, reference=source)
    assert (soak.verdict, soak.runs, soak.mismatches) == (Verdict.PASS, 600, 0)


def test_one_of_several_networks_must_be_chosen(tmp_path):
    folder = network(tmp_path, "stai", "tvm_stm32")
    other = (folder / "tvm_stm32.c").read_text().replace("digits_", "letters_")
    (folder / "tvm_stm32.c").write_text(other)
    with pytest.raises(NpuvetError, match=r"2 networks.*name=NAME.*letters, digits"):
        opened(folder)
    assert opened(folder, "c:name=digits").outputs[0].name == "scores"


def test_tensors_that_nothing_describes_need_a_source(tmp_path):
    with pytest.raises(NpuvetError, match="Give --reference"):
        opened(network(tmp_path, "function"))


def test_a_function_must_be_named(tmp_path):
    with pytest.raises(NpuvetError, match=r"entry=NAME.*It has: moody$"):
        opened(network(tmp_path, "moody"))


def test_aot_inputs_go_by_the_names_of_the_structs_fields(tmp_path):
    """A cube would also fit in another layout, but these tensors are the source's own."""
    cube = "float[1, 2, 2, 2]"
    text = f'<ir_version: 7, opset_import: ["" : 13]> g ({cube} a, {cube} b) => ({cube} y)'
    source = npuvet.Reference(onnx_model(tmp_path / "sub.onnx", text + "{ y = Sub(a, b) }"))
    (tmp_path / "net.h").write_text("struct tvmgen_n_inputs { void* b; void* a; };")
    (tmp_path / "net.c").write_text(
        '#include "net.h"\n int tvmgen_n_run(struct tvmgen_n_inputs *in, float **out) {'
        "for (int i = 0; i < 8; i++) (*out)[i] = ((float *)in->a)[i] - ((float *)in->b)[i];"
        "return 0; }"
    )
    assert npuvet.check_models([tmp_path], reference=source).models[0].verdict is Verdict.PASS


@pytest.mark.parametrize(
    "macros",
    ["SCALE (0.5f)\n#define %sZERO_POINT (-128)", "SCALES {0.5}\n#define %sOFFSETS {-128}"],
)
def test_both_spellings_of_stais_quantization_are_read(macros):
    prefix = "STAI_DIGITS_IN_1_"
    header = (SOURCES / "stai.h").read_text().replace("FLOAT32", "S8", 1)
    told = stai.read(f"{header}#define {prefix}{macros % prefix}\n", "digits")
    (edge,) = told.inputs
    assert (edge.describe(), edge.scales, edge.zero_points) == ("int8[1, 4, 4, 1]", (0.5,), (-128,))
    assert (told.rooms[edge], told.arenas, told.macs) == (64, [128], 160)
    assert told.texts == {"name": "digits", "date": "2025-01-02T03:04:05"}


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [("{1,10}", "{1,11}", "disagree"), ("FLOAT32", "S4", "format S4"), ("(128)", "(2*N)", "plain")],
)
def test_a_header_that_makes_no_sense_is_refused(old, new, problem):
    with pytest.raises(MalformedError, match=problem):
        stai.read((SOURCES / "stai.h").read_text().replace(old, new), "digits")


def test_a_prototype_is_read_from_the_definition():
    text = "/* int f(int) { */ void f(void*);\nint f(int n, const int8_t x[restrict 2][3], T *y) {"
    found = declarations.prototype(text, "f")
    told = [(x.type, x.shape, x.is_constant, x.is_number) for x in found.parameters]
    assert told == [
        ("", None, False, True),
        ("int8", (2, 3), True, False),
        ("", None, False, False),
    ]
    assert found.has_status
