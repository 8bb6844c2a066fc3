"""The real compilers, a real generator of C and real Arm kernels, each on a few cases."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import npuvet
from npuvet import Lab, NpuvetError, Selection
from tests import networks, programs
from tests.programs import dense

pytestmark = pytest.mark.full

CASES = [
    "conv2d/int8/input=1x6x6x4/kernel=3x3/filters=4",
    "softmax/uint8/input=1x10",
    "add/float32/a=scalar/b=1x4",
    "equal/float32/a=4/b=4",
    "split/float32/input=2x4/axis=1/parts=1x3",
]
GENERATOR = (
    f"compile={Path(sys.executable).with_name('emx-onnx-cgen')} compile {{model}} "
    "{folder}/net.c --model-name entry --large-weight-threshold 0,refused=1"
)


def verdicts(ids, target, **how):
    done = npuvet.run_ops(Selection(ids=ids), target=target, jobs=1, **{"shrink": 0, **how})
    found = programs.verdicts(done)
    return [found[name] for name in ids], done


@pytest.mark.parametrize("name", ["tvm", "iree", "tosa"])
def test_each_command_runs(name, tool_chain):
    python = tool_chain(name)
    found, done = verdicts(CASES, name, python=python)
    assert found == ["pass"] * len(CASES)
    assert any(result.packed for result in done.results)
    npuvet.write_case(dense(4, "float32"), "case", format="tflite" if name == "tosa" else "onnx")
    (model,) = Path("case").glob("model.*")
    for command in (
        "fuzz --count 1 --ops add --types float32 --jobs 1",
        f"check {model} --count 2",
        f"soak {model} --runs 10 --threads 1",
        f"bench {model} --duration 0.05s --warmup 0 --threads 1",
    ):
        done = programs.npuvet(*command.split(), "-t", name, "--python", python)
        assert (done.returncode, "PASSED" in done.stdout) == (0, True), done


@pytest.mark.parametrize(
    ("name", "refused", "broken"),
    [
        ("tvm", "swiglu/float32/input=3x4", "atan/float16/input=4"),
        ("iree", "swiglu/float32/input=3x4", "pad/float32/input=6x6/before=0x0/after=0x-1"),
        ("tosa", "fill/float32/input=33", "unpack/uint8/input=3x2"),
    ],
)
def test_a_refusal_is_told_from_an_internal_error(name, refused, broken, tool_chain):
    python = tool_chain(name)
    _, done = verdicts([refused, broken], name, python=python, pack=1, shrink=0.01, out="out")
    assert [result.reason for result in done.results] == ["refused", "compiler-error"]
    kept = Path("out", done.results[1].compiler_files)
    assert (kept / "compiler.log").read_text()
    again = subprocess.run(
        [python, "out/reproducers/1/reproduce.py"], capture_output=True, text=True
    )
    assert (again.returncode, "RuntimeError" in again.stderr) == (1, True), again


@pytest.mark.parametrize(
    "target", ["iree:flags=--no-such-flag", "tvm:target=abacus", "vela:accelerator=x"]
)
def test_a_wrong_option_stops_the_run_at_its_start(target, tool_chain):
    tool_chain(target.partition(":")[0])
    with pytest.raises(NpuvetError, match=r"the compiler of \w+ cannot start"):
        npuvet.open_runner(target)


def test_iree_compiles_here_and_runs_over_ssh_on_python_38(tool_chain, boards, board_python):
    program = Path(tool_chain("iree")).with_name("iree-run-module")
    lab = Lab(on=[boards[0].address])
    found, done = verdicts(CASES[:2], f"iree:program={program}", python=board_python, lab=lab)
    assert (found, done.versions["python"][:3]) == (["pass", "pass"], "3.8")


def test_iree_compiles_for_an_emulated_core(tool_chain, emulator):
    tool_chain("iree")
    found, done = verdicts(CASES[:1], "iree", lab=Lab(emulate="cortex-a53"), out="out")
    assert found == ["pass"]
    assert json.loads(Path("out/run.json").read_text())["hardware"]["machine"] == "aarch64"
    assert "iree_compiler" in done.versions


def test_tosa_is_blamed_for_an_undefined_operation_only_if_the_case_has_none(tool_chain):
    ids = ["add/int32/a=35/b=35/data=special", "gelu/float32/input=9", "mod/int8/a=9/b=1"]
    assert verdicts(ids, "tosa", python=tool_chain("tosa"))[0] == ["skip", "fail", "unsupported"]


def test_tvm_has_the_functions_that_its_compiled_code_calls(tool_chain):
    assert verdicts(["top_k/float32/input=2x9/axis=1/k=2"], "tvm", python=tool_chain("tvm"))[0] == [
        "pass"
    ]


def test_a_scalar_input_is_not_resized(emulator):
    ids = ["graph/float32/a=input:n/f=sub:a:b=scalar/out=f/free=5x3x9x5"]
    assert verdicts(ids, "litert-cpu", lab=Lab(emulate="cortex-a53"))[0] == ["pass"]


def test_tosa_runs_on_the_ml_sdk(tool_chain, lavapipe):
    found, done = verdicts(CASES, "tosa:device=vulkan", python=tool_chain("tosa"))
    assert (found, "simulator" in done.versions) == (["pass"] * len(CASES), True)


def test_the_example_is_a_whole_target(tool_chain, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(tool_chain("iree")).parent), prepend=":")
    example = str(Path(__file__).parents[2] / "examples/my_compiler.py")
    ids = [dense(4, "float32"), CASES[4], "swiglu/float32/input=3x4"]
    assert verdicts(ids, example)[0] == ["pass", "pass", "unsupported"]


def test_vela_tells_places_reasons_and_cycles_and_never_passes(tool_chain):
    tool_chain("vela")
    wide = "conv2d/int8/input=1x9x9x4/kernel=3x3/stride=4x4/activation=relu/padding=same/filters=4"
    ids = [CASES[0], wide, CASES[2]]
    done = programs.npuvet("ops", *ids, "-t", "vela", "--matrix", "--out", "out", "-j", "1")
    assert done.returncode == 2
    on_npu, left, _ = programs.journal(Path("out"))
    assert (on_npu["verdict"], on_npu["reason"]) == ("skip", "compiled-only")
    assert on_npu["counters"]["cycles"] > 100
    assert (left["verdict"], "stride" in left["diagnosis"]) == ("unsupported", True)
    support = Path("out/support.md").read_text()
    assert "| conv2d | partly |" in support
    assert "unsupported DataType Float32" in support

    for dtype, is_placed in (("int8", True), ("float32", False)):
        model = networks.classifier(Path(), dtype, "tflite")
        told = json.loads(programs.npuvet("inspect", model, "-t", "vela", "--json").stdout)
        ops = told["delegation"]["ops"]
        assert [op["index"] for op in ops] == list(range(sum(told["ops"].values())))
        assert {op["on_device"] for op in ops} == {is_placed}
        assert all(bool(op["reason"]) is not is_placed for op in ops)
        assert sum(op["cycles"] for op in ops) == told["delegation"]["estimates"]["cycles"]


@pytest.mark.parametrize("name", ["c", "cortex-m"])
def test_ops_and_fuzz_test_a_generator_of_c(name, request):
    pytest.importorskip("emx_onnx_cgen", reason="the test extra installs it")
    if name == "cortex-m":
        request.getfixturevalue("cortex_m")
    assert verdicts(CASES[:3], f"{name}:{GENERATOR}")[0] == ["pass"] * 3
    words = ["--count", "1", "--ops", "add", "--types", "float32", "--jobs", "1"]
    assert programs.npuvet("fuzz", *words, "-t", f"{name}:{GENERATOR}").returncode == 0


@pytest.mark.parametrize(
    ("body", "options", "reason"),
    [
        ("y[n] = x[n] > 0 ? x[n] : 0", "", None),
        ("y[n] = x[n]", "", "wrong-values"),
        ("y[n + 1] = x[n]", "", "misconduct"),
        ("y[n] = z", "", "compiler-error"),
        ("y[n] = x[n]", ",flash=1k", "refused"),
    ],
)
def test_a_faulty_generator_of_c_is_caught(body, options, reason, cortex_m):
    Path("net.c").write_text(
        f"void entry(const float *x, float *y) {{ for (int n = 0; n < 9; n++) {body}; }}"
    )
    target = f"cortex-m:compile=cp net.c {{model}} {{folder}}{options}"
    assert verdicts(["relu/float32/input=9"], target)[1].results[0].reason == reason


def test_each_core_gets_its_own_kernels_and_emulated_times_are_labelled(emulator):
    """XNNPACK has a coarser requantization for uint8 on the small core alone: see the findings."""
    ids = ["fully_connected/uint8/input=5x1/units=5/activation=relu1/bias=no", CASES[0]]
    found = [verdicts(ids, "xnnpack", lab=Lab(emulate=x))[0] for x in ("cortex-a53", "Cortex-A76")]
    assert found == [["fail", "pass"], ["pass", "pass"]]
    words = ["--duration", "0.05s", "--warmup", "0", "--threads", "1", "--emulate", "cortex-a76"]
    assert "a simulator's times" in programs.npuvet("bench", CASES[0], *words).stdout


def test_a_mistake_in_emulating_is_named(emulator, monkeypatch):
    with pytest.raises(NpuvetError, match=r"no core 'a53'.*cortex-a53"):
        npuvet.open_runner(lab=Lab(emulate="a53"))
    with pytest.raises(NpuvetError, match="takes no --on"):
        Lab(emulate="cortex-a53", on=["ssh://board"])
    monkeypatch.setenv("NPUVET_EMULATOR", "nowhere")
    with pytest.raises(NpuvetError, match="Set it up with `npuvet emulator`"):
        npuvet.open_runner(lab=Lab(emulate="cortex-a53"))
    done = programs.npuvet("emulator", env={"PATH": "/nowhere"})
    assert (done.returncode, "micromamba" in done.stderr) == (2, True)
