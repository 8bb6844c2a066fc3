"""`npuvet check`, `inspect` and `split` as a user runs them."""

import json
import shlex
import xml.etree.ElementTree as ET

import numpy as np
import pytest

from tests import networks
from tests.programs import journal, npuvet


@pytest.fixture
def model(tmp_path):
    return networks.classifier(tmp_path)


@pytest.mark.full(but=["bias_tail-*"])
@pytest.mark.parametrize(("fault", "index", "inner"), [("bias_tail", 5, 0), ("twin_weights", 3, 1)])
def test_the_saved_culprit_fails_again_by_the_printed_command(
    model, delegate, tmp_path, fault, index, inner
):
    done = npuvet("check", model, "-t", delegate(fault=fault), "--out", tmp_path / "a b", "--json")
    assert done.returncode == 1
    (found,) = json.loads(done.stdout)["models"]
    assert (found["path"], found["verdict"], found["first_wrong_op"]) == (str(model), "fail", index)
    command = shlex.split(done.stderr.partition("repeat: ")[2].splitlines()[0])
    assert json.loads(npuvet(*command[1:], "--json").stdout)["models"][0]["first_wrong_op"] == inner
    expect = ["--expect", f"{found['culprit']}/expected"]
    assert npuvet(*command[1:5], "-t", delegate(), *expect).returncode == 0


@pytest.mark.full
def test_a_baseline_holds_each_op_to_what_it_was(model, delegate, tmp_path):
    def check(target, *more):
        return npuvet("check", model, "-n", 4, "-t", target, *more)

    assert check(delegate(fault="bias_tail"), "--out", tmp_path / "run").returncode == 1
    baseline = tmp_path / "run/failures.csv"
    assert "classifier_int8.tflite/5/CONV_2D,Fail" in baseline.read_text()
    failed = ET.parse(tmp_path / "run/junit.xml").findall(".//testcase[failure]")
    assert "classifier_int8.tflite/5/CONV_2D" in [case.get("name") for case in failed]

    assert check(delegate(fault="bias_tail"), "--baseline", baseline).returncode == 0
    assert "op 5 CONV_2D, int8: unexpected-pass" in check(delegate(), "--baseline", baseline).stdout
    fewer = check(delegate(fault="bias_tail", take="conv2d"), "--baseline", baseline)
    assert fewer.returncode == 1
    assert "4/ADD: a regression" in fewer.stdout


@pytest.mark.full
def test_a_resumed_run_does_not_try_finished_ops_again(model, delegate, tmp_path):
    arguments = [
        "check",
        model,
        "-n",
        4,
        "-t",
        delegate(fault="add_truncate"),
        "--out",
        tmp_path / "r",
    ]
    assert npuvet(*arguments, "--fail-fast").returncode == 1
    before = journal(tmp_path / "r")
    assert len(before) == 5
    done = npuvet(*arguments, "--resume", "--json")
    assert json.loads(done.stdout)["models"][0]["first_wrong_op"] == 4
    assert journal(tmp_path / "r")[:5] == before
    assert len(journal(tmp_path / "r")) == 9
    assert "models_or_inputs changed" in npuvet(*arguments, "--resume", "--seed", 1).stderr


@pytest.mark.full(but=["form0"])
@pytest.mark.parametrize("form", [[], ["--raw"]])
def test_saved_outputs_are_compared(model, tmp_path, form):
    inputs = np.random.default_rng(0).integers(-128, 128, (12, 12, 12, 3), np.int8)
    np.save(tmp_path / "x.npy", inputs)
    np.save(tmp_path / "others.npy", inputs[::-1])
    run = npuvet(
        "run", model, "-i", tmp_path / "x.npy", "-t", "litert-ref", "--out", tmp_path / "y", *form
    )
    assert run.returncode == 0, run.stderr
    for name, verdict in (("x.npy", "pass"), ("others.npy", "fail")):
        done = npuvet("check", model, "-i", tmp_path / name, "--expect", tmp_path / "y")
        assert f"saved outputs: {verdict}" in done.stdout
        assert "whole model: pass" in done.stdout
        assert done.returncode == (verdict == "fail")


@pytest.mark.full
def test_split_files_are_mesas_models_suite(model, delegate, tmp_path):
    assert npuvet("split", model, "--out", tmp_path / "models/net.v1").returncode == 0
    env = {"TEFLON_TEST_DATA": str(tmp_path)}
    target = ["-t", delegate(fault="three_input_channels+uneven_same_edge")]
    done = npuvet("compat", "teflon", "--gtest_filter=Models.*", *target, env=env)
    closings = [line.split() for line in done.stdout.splitlines() if "RUN" not in line]
    assert [words[3] for words in closings] == [f"Models.Op/net_v1_{n:03}" for n in range(8)]
    assert [words[1] for words in closings] == ["FAILED", *["OK"] * 6, "SKIPPED"]
    assert npuvet("compat", "teflon", "run_model", model, *target).returncode == 1
    assert npuvet("compat", "teflon", "run_model", model, "-t", delegate()).returncode == 0


@pytest.mark.full
def test_a_folder_of_both_formats_and_equal_names(tmp_path):
    for name in ("a", "b, c"):
        (tmp_path / name).mkdir()
        networks.of_case(tmp_path / name, "add/float32/a=4x4/b=4x4", "tflite")
    npuvet("split", networks.encoder(tmp_path), "--out", tmp_path / "ops")
    done = npuvet("check", tmp_path / "a", tmp_path / "b, c", tmp_path / "ops/017.onnx", "--json")
    models = json.loads(done.stdout)["models"]
    assert [each["verdict"] for each in models] == ["pass"] * 3
    assert models[1]["results"][0]["case"] == "b%2C%20c/add.tflite/0/ADD"


def test_inspect_has_the_fixed_keys_and_names_stay_text(model):
    networks.edited(model, lambda m: setattr(m.subgraphs[0].tensors[0], "name", "a\x1b[2J\n[red]"))
    found = json.loads(npuvet("inspect", model, "--json").stdout)
    assert found["format"] == "tflite"
    assert found["outputs"][0] == found["outputs"][0] | {
        "shape": [1, 10],
        "dtype": "int8",
        "scale": 1 / 256,
        "zero_point": -128,
    }
    assert r"a\x1b[2J\n[red]  int8[1, 12, 12, 3]" in npuvet("inspect", model).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "missing.tflite"], "No such file"),
        (["check", "MODEL", "empty.tflite"], "it is empty"),
        (["check", "MODEL", "-t", "onnxruntime"], "takes onnx models"),
        (["check", "MODEL", "--expect", "empty.tflite"], "needs the --input"),
        (["check", "MODEL", "--shape", "1x5x5x3"], "fits no input"),
        (["inspect", "."], "it is a folder"),
        (["split", "MODEL", "--out", "."], "already holds"),
    ],
)
def test_bad_usage(model, tmp_path, arguments, message):
    (tmp_path / "empty.tflite").touch()
    done = npuvet(*(model if word == "MODEL" else word for word in arguments), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
