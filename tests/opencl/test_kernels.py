"""Sound kernels pass, and each fault gets its verdict and its words."""

import json
import re
import subprocess
import sys

import pytest

import npuvet
from npuvet import NpuvetError, Selection, Verdict
from npuvet.runner.runner import Runner
from npuvet.runner.shrinker import Shrinker
from npuvet.suites.catalog import find_case
from tests import programs
from tests.opencl.specs import EXAMPLES, HERE, config_of, faulty, shape, tried, written

CASE = shape(3, 5, 7)


def line_of(words):
    lines = (HERE / "faulty.cl").read_text().splitlines()
    return f"faulty.cl:{next(n for n, line in enumerate(lines, 1) if words in line)}"


@pytest.mark.full(but=["wrong_bias*", "writes_past*"])
@pytest.mark.parametrize(
    ("name", "case", "words"),
    [
        ("wrong_bias_in_the_tail", shape(8, 5, 7), "multiple of 4 all get the bias of the first"),
        ("ignores_the_bias", CASE, "the bias is lost"),
        (
            "writes_past_the_output",
            CASE,
            "past the end of `y` (output), whose length is 21: from index 21",
        ),
        (
            "writes_before_the_output",
            CASE,
            "before the start of `y` (output), whose length is 21: from index -2",
        ),
        ("changes_its_input", shape(1, 5, 7), "changed its input `bias`: 7 of its values"),
        ("leaves_an_output_unwritten", CASE, "never written"),
        ("uses_what_it_reads_past_an_input", CASE, "at [0, 6] in run 1 is nan"),
    ],
)
def test_a_fault_fails_and_is_named(pocl, tmp_path, name, case, words):
    assert tried(pocl, faulty(tmp_path, "sound"), case).verdict is Verdict.PASS
    result = tried(pocl, faulty(tmp_path, name), case)
    assert result.verdict is Verdict.FAIL
    assert words in result.diagnosis


@pytest.mark.full(but=["has_a_race*"])
@pytest.mark.parametrize(
    ("name", "words", "place"),
    [
        ("reads_past_an_input", "invalid read", "the stray read"),
        ("has_a_race", "data race in local memory", "the race"),
        ("writes_wildly", "invalid write", "the wild write"),
    ],
)
def test_oclgrind_names_the_line_of_a_fault_each_time(oclgrind, tmp_path, name, words, place):
    for _ in range(2):
        result = tried(oclgrind, faulty(tmp_path, name), CASE)
        assert result.verdict is Verdict.FAIL
        assert words in result.diagnosis
        assert line_of(place) in result.diagnosis
        assert place in result.log
    assert tried(oclgrind, faulty(tmp_path, "sound"), CASE).verdict is Verdict.PASS


@pytest.mark.full
def test_a_wild_write_is_a_crash_of_that_case_alone(pocl, tmp_path):
    spec = faulty(tmp_path, "writes_wildly")
    result = tried(pocl, spec, CASE)
    assert result.verdict is Verdict.CRASH
    assert re.search("SIGSEGV.*wild read or write", result.diagnosis)
    assert tried(pocl, spec, shape(3, 5, 6)).verdict is Verdict.PASS


def test_a_group_that_does_not_divide_the_launch_fails(pocl, tmp_path):
    result = tried(pocl, faulty(tmp_path, "sound", ('local = ["M", 1]', "local = [2, 1]")), CASE)
    assert result.verdict is Verdict.FAIL
    assert "local size [2, 1] does not divide its global size [3, 7]" in result.diagnosis


@pytest.mark.full
def test_a_build_error_ends_the_command_with_the_file_and_line(opencl, tmp_path):
    (tmp_path / "once.h").write_text("#pragma once\nint first(void) { return 1; }\n")
    (tmp_path / "bad.cl").write_text(
        '#include "once.h"\n#if 0\n#include "once.h"\n#include "absent.h"\n#endif\n'
        '#include "once.h"\nkernel void sound(global int *y) { *y = nowhere; }\n'
    )
    spec = faulty(tmp_path, "sound", (json.dumps(str(HERE / "faulty.cl")), '"bad.cl"'))
    done = programs.npuvet("kernel", spec, CASE)
    assert done.returncode == 2
    assert "the source does not build" in done.stderr
    assert re.findall(r"\w+\.\w+:\d+(?=:)", done.stderr) == ["bad.cl:7"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('name = "sound"', 'name = "found"', "kernel[0].name: the source has no kernel found"),
        (', K = "K"', "", "kernel[0].args.K: in sound this is `int K`. It is missing"),
        ('K = "K" }', 'K = "K", M = "M" }', "kernel[0].args.M: sound has no such parameter"),
        (
            'w = "weights"',
            'w = "N"',
            "kernel[0].args.w: in sound this is `float* w`. It takes a tensor",
        ),
        (
            'N = "N", K',
            'N = "N / 2", K',
            "kernel[0].args.N: in sound this is `int N`. It cannot hold 3.5",
        ),
        (
            'N = "N", K',
            'N = "bias", K',
            "kernel[0].args.N: in sound this is `int N`. It was given 7 values",
        ),
        ('x = "input"', 'x = { tensor = "input", type = "int" }', "is float32, and not int32"),
        ('x = "input"', 'x = { tensor = "input", type = "half" }', 'needs precision = "fp16"'),
    ],
)
def test_a_spec_is_held_to_the_real_signature(pocl, tmp_path, old, new, words):
    with pytest.raises(NpuvetError, match=re.escape(words)):
        tried(pocl, faulty(tmp_path, "sound", (old, new)), CASE)


KINDS = {
    "leaky_in_place": """
        op = "leaky_relu"
        case = { input = ["N"] }
        [[kernel]]
        global = "N"
        args.x = { tensor = "input", becomes = "output", type = "float" }
        args.alpha = { value = "alpha", type = "float" }""",
    "relu_of_halves": """
        op = "relu"
        precision = "fp16"
        case = { input = ["N"] }
        [[kernel]]
        global = "prod(output)"
        args = { x = "input", y = "output" }""",
    "pool_images": """
        op = "max_pool2d"
        case = { input = ["N", "H", "W", "C"], kernel = [3, 3], padding = "same" }
        [[kernel]]
        global = ["ceil(C / 4)", "W", "N * H"]
        args.x = { tensor = "input", layout = "n h w (c c4) -> (n h) (c w c4)" }
        args.y = { tensor = "output", layout = "n h w (c c4) -> (n h) (c w c4)" }
        args.sampler = { sampler = "clamp" }
        args.size = ["W", "H"]
        args.pad = ["pad_left", "pad_top"]""",
    "dense_int8": """
        op = "fully_connected"
        type = "int8"
        case = { input = ["M", "K"], units = "N" }
        sweep = { per_channel = [true, false] }
        [[kernel]]
        global = ["M", "N"]
        [kernel.args]
        x = "input"
        w = "weights"
        bias = "bias"
        scales = "weights_scales"
        y = "output"
        K = "K"
        ratio = "input_scale / output_scale"
        zero = ["input_zero_point", "output_zero_point"]""",
}


@pytest.mark.full
@pytest.mark.parametrize("name", [*KINDS, "dense.toml", "row_energy.toml"])
def test_a_sound_kernel_passes_its_sweep(pocl, tmp_path, name):
    spec = EXAMPLES / name
    if name in KINDS:
        text = f"format = 1\nsource = {json.dumps(str(HERE / 'kinds.cl'))}{KINDS[name]}"
        spec = written(tmp_path, text, ("[[kernel]]", f'[[kernel]]\nname = "{name}"'))
    results = [tried(pocl, spec, case.id) for case in config_of(spec).spec.cases(0)[:20]]
    assert [x.diagnosis for x in results if x.verdict is not Verdict.PASS] == []


def test_a_function_is_the_reference_and_its_scalars_vary(pocl, tmp_path):
    for name in ("row_energy.cl", "row_energy.py"):
        (tmp_path / name).write_bytes((EXAMPLES / name).read_bytes())
    text, case = (EXAMPLES / "row_energy.toml").read_text(), "function/float32/sizes=5x9"
    spec = written(tmp_path, text, ('gain = "gain"', "gain = 1"))
    assert tried(pocl, spec, case).verdict is Verdict.FAIL
    assert "has 2 sizes" in config_of(spec).exclusion(find_case("function/float32/sizes=5"))
    spec = written(tmp_path, text, ('"C + 1"', "0"))
    assert tried(pocl, spec, "function/float32/sizes=64x200").verdict is Verdict.FAIL


@pytest.mark.full
def test_the_command_groups_shrinks_reproduces_and_keeps_a_baseline(opencl, tmp_path):
    folder, out = tmp_path / "a, b", tmp_path / "run"
    folder.mkdir()
    sizes = "sweep = { M = 9, K = 5, N = [4, 7, 8, 11] }\n[[kernel]]"
    spec = faulty(folder, "wrong_bias_in_the_tail", ("[[kernel]]", sizes))
    done = programs.npuvet("kernel", spec, "--jobs", 1, "--out", out, "--json")
    assert done.returncode == 1, done.stderr
    assert "GFLOP/s" in done.stderr
    record = json.loads(done.stdout)
    assert (record["counts"]["pass"], record["counts"]["fail"]) == (4, 4)
    (group,) = record["groups"]
    assert re.fullmatch(r".*/input=1x1/units=[26].*", group["shrunk"])

    script = "import runpy, sys; sys.modules['npuvet'] = None; runpy.run_path('reproduce.py')"
    how = {"cwd": out / group["reproducer"], "capture_output": True, "text": True}
    shown = subprocess.run([sys.executable, "-c", script], **how)
    assert re.search("[1-9][0-9]* values are wrong", shown.stdout), shown.stderr
    npuvet.write_report(out)
    assert group["shrunk"] in (out / "report.html").read_text()

    criteria = npuvet.Criteria(baseline=out / "failures.csv")
    again = npuvet.run_ops(None, criteria, target=record["target"], jobs=1)
    assert (again.ok, again.counts[Verdict.EXPECTED_FAIL]) == (True, 4)

    spec.write_text(spec.read_text().replace("wrong_bias_in_the_tail", "sound"))
    with pytest.raises(NpuvetError, match="its spec changed"):
        npuvet.run_ops(Selection(), target=record["target"], jobs=1, out=out, resume=True)


def test_shrinking_passes_over_sizes_for_which_a_spec_makes_no_sense(pocl, tmp_path):
    spec = faulty(tmp_path, "ignores_the_bias", ('K = "K"', 'K = "K if K > 2 else 1 / 0"'))
    shrinker = Shrinker(Runner(pocl, config_of(spec)), 60)
    assert shrinker.shrunk(shrinker.failure(find_case(CASE))).trial.case.spec.input == (1, 3)


@pytest.mark.full
def test_soak_runs_the_specs_kernel(opencl, tmp_path):
    target = f"opencl:spec={faulty(tmp_path, 'ignores_the_bias')}"
    soak = npuvet.soak_models([CASE], stress=npuvet.Stress(runs=5), target=target)
    assert soak.verdict is Verdict.FAIL


@pytest.mark.full
def test_a_soak_only_warns_of_a_case_that_oclgrind_left_out(oclgrind):
    target = "opencl:platform=portable,oclgrind=yes,oclgrind_limit=1"
    soak = npuvet.soak_models([CASE], stress=npuvet.Stress(workers=1, runs=9), target=target)
    (result,) = soak.results
    assert result.verdict is Verdict.PASS
    assert any(warning.startswith("Oclgrind did not check it") for warning in result.warnings)
