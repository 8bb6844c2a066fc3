"""`compat teflon` under each rule of gtest-runner's protocol, and by hand."""

import re
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from tests import networks, programs
from tests.programs import npuvet

IMPOSSIBLE = (
    "Conv2D.Op/input_size_3_weight_size_5_input_channels_1_output_channels_1"
    "_stride_1_padding_same_0_is_signed_0"
)


def dense(units):
    return f"FullyConnected.Op/input_size_128_output_channels_{units}_is_signed_0"


def teflon(*arguments, **options):
    return npuvet("compat", "teflon", *arguments, **options)


def read_listing(text):
    """Rule 1: any line with a dot is a suite, and an empty line is an error."""
    names, suite = [], None
    for line in text.splitlines():
        assert line.strip()
        if "." in line:
            assert line.endswith(".")
            suite = line
        else:
            assert line.startswith(" ")
            names.append(suite + line.strip())
    return names


def run_as_gtest_runner(names, *arguments, **options):
    """Rules 2 to 4. As gtest-runner does, it starts again with the tests after a crash."""
    statuses = {}
    while remaining := [name for name in names if name not in statuses]:
        done = teflon(*arguments, f"--gtest_filter={':'.join(remaining)}", **options)
        current = None
        for line in done.stdout.splitlines():
            found = re.match(r"\[\s*(\S+)\s*\] (\S+)", line)
            if found and current is None:
                assert found[1] == "RUN"
                current = found[2]
            elif found:
                statuses[current] = {"OK": "Pass", "FAILED": "Fail", "SKIPPED": "Skip"}[found[1]]
                current = None
        assert (done.returncode in (0, 1)) == (current is None), done.stderr
        if current:
            statuses[current] = "Crash"
    return statuses


def test_the_listing_has_every_test():
    done = teflon("--gtest_list_tests")
    assert done.returncode == 0
    listed = npuvet("ops", "--list", "--suite", "teflon").stdout.split()
    assert sorted(read_listing(done.stdout)) == sorted(listed)


@pytest.mark.full(but=["Add?-Add*"])
@pytest.mark.parametrize(
    ("pattern", "count"),
    [
        ("AddQuant.*", 100),
        ("AddQuant.Op/?", 10),
        ("AddQuant.Op/1:AddQuant.Op/2", 2),
        ("Add*-Add.*:*/1?", 90),
        ("-*Conv2D*:Add*", 20),
        ("AddQuant.Op/[12]*", 0),
        ("AddQuant", 0),
    ],
)
def test_filters_are_gtests(pattern, count):
    assert (
        len(read_listing(teflon("--gtest_list_tests", f"--gtest_filter={pattern}").stdout)) == count
    )


@pytest.mark.full
def test_each_result_reaches_the_runner_though_the_driver_prints_in_brackets(delegate):
    target = delegate(chatter=1, crash_at=23, wrong_at=46, refuse_at=128, hang_at=256)
    wanted = {
        dense(23): "Crash",
        dense(46): "Fail",
        dense(128): "Skip",
        dense(256): "Fail",
        dense(512): "Pass",
        IMPOSSIBLE: "Skip",
    }
    assert run_as_gtest_runner(wanted, "--target", target, "--timeout", 2) == wanted


def test_the_default_tolerance_is_mesas(delegate):
    arguments = ["--target", delegate(fault="truncate"), f"--gtest_filter={dense(512)}"]
    assert teflon(*arguments).returncode == 0
    assert teflon(*arguments, "--tolerance", 0).returncode == 1


@pytest.mark.full
def test_variables_name_the_delegate_dump_outputs_and_turn_on_the_cache(delegate, tmp_path):
    env = {
        "TEFLON_TEST_DELEGATE": str(delegate.library),
        "TEFLON_DUMP_OUTPUT": "1",
        "TEFLON_ENABLE_CACHE": "0",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }
    done = teflon(f"--gtest_filter={dense(46)}", "--gtest_color=no", env=env, cwd=tmp_path)
    assert re.fullmatch(
        rf"\[ RUN      \] {dense(46)}\n\[       OK \] {dense(46)} \(\d+ ms\)\n", done.stdout
    )
    device, cpu = (
        np.fromfile(tmp_path / name, np.uint8) for name in ("out-0.bin", "cpu-out-0.bin")
    )
    assert device.size == 46
    assert np.abs(device.astype(int) - cpu).max() <= 1
    assert len(list((tmp_path / "cache/npuvet").iterdir())) == 1


def test_a_device_that_takes_nothing_does_not_exit_0(delegate):
    assert teflon("-t", delegate(take="none"), "--gtest_filter=AddQuant.Op/1").returncode == 1


@pytest.mark.parametrize(
    ("numbers", "dtype", "shape"),
    [("8 3 4 6 2 1 0 0 4", np.uint8, [1, 4, 4, 6]), ("8 3 4 4 1 0 1 1 4", np.int8, [1, 6, 6, 4])],
)
def test_generate_model(tmp_path, numbers, dtype, shape):
    assert teflon("generate_model", *numbers.split(), cwd=tmp_path).returncode == 0
    (output,) = Interpreter(str(tmp_path / "model.tflite")).get_output_details()
    assert (output["dtype"], output["shape"].tolist()) == (dtype, shape)


@pytest.mark.full(but=["*no test matches"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "set TEFLON_TEST_DELEGATE"),
        (["--gtest_filter=Nothing.*"], "no test matches"),
        (["generate_model", "8"], "nine whole numbers"),
        (["generate_model", 3, 5, 1, 1, 1, 0, 0, 0, 4], "larger than the input"),
        (["--gtest_repeat=3"], "not an argument"),
    ],
)
def test_bad_usage(tmp_path, arguments, message):
    done = teflon(*arguments, cwd=tmp_path, env={"TEFLON_TEST_DELEGATE": ""})
    assert done.returncode == 2
    assert message in done.stderr


def test_present_mesa_has_other_names_and_a_tolerance_of_6(tmp_path, delegate, monkeypatch):
    model = networks.classifier(tmp_path, "int8", "tflite")
    folder = tmp_path / "data/models/vision/net_v1.0"
    assert programs.npuvet("split", model, "--out", folder, "--mesa", "new").returncode == 0
    assert (folder / "whole.tflite").read_bytes() == model.read_bytes()
    monkeypatch.setenv("TEFLON_TEST_DATA", str(tmp_path / "data"))
    listed = programs.npuvet("compat", "teflon", "--mesa", "new", "--gtest_list_tests").stdout
    first, second, *_, last = listed.splitlines()
    assert (first, second, last) == ("teflon/net_v1_0.", "  0000", "  whole")

    def passes(*words):
        plugin = Path(__file__).parents[2] / "examples/my_target.py"
        text = plugin.read_text().replace(
            'get_tensor(x["index"])', 'get_tensor(x["index"]) // 8 * 8'
        )
        (tmp_path / "coarse.py").write_text(text)
        words = [*words, "-t", tmp_path / "coarse.py", "--gtest_filter=teflon/net_v1_0.0000"]
        done = programs.npuvet("compat", "teflon", "--mesa", "NEW", *words)
        assert "] teflon/net_v1_0.0000 (" in done.stdout
        return done.returncode == 0

    assert [passes(), passes("--tolerance", "8")] == [False, True]
