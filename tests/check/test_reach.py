"""A pass says how much was judged and how sharply, and `--ops` picks what is."""

import json

import onnx
import pytest

from npuvet import NpuvetError
from npuvet.formats import reading
from npuvet.formats.steps import Plan
from npuvet.formats.windows import Windows
from tests.check.faulty import Wrong, checked, negated
from tests.planting import models

CHAIN = """(float[4, 16] x) => (float[4, 16] y)
{ a = MatMul(x, w) b = Exp(a) sizes = Shape(b) c = Reshape(b, sizes) y = Tanh(c) }"""


@pytest.fixture
def chain(model, borrow):
    borrow("Exp")
    whole = onnx.load(path := model(CHAIN, w=(16, 16)))
    for node in whole.graph.node:
        node.name = f"/block/{node.output[0]}"
    onnx.save(whole, path)
    return path


def test_a_pass_states_its_reach_in_the_terminal_in_json_and_on_the_page(chain, command, tmp_path):
    done = command("check", chain, "-n", 3, "--json", "--out", tmp_path / "run")
    reach = json.loads(done.stdout)["models"][0]["reach"]
    # A product of 4x16x16, and three ops of 64 values, of which one has no exact reference.
    assert (reach["exact"], reach["borrowed"], reach["unjudged"]) == (18 / 19, 1 / 19, 0)
    command("report", tmp_path / "run")
    for text in (done.stderr, (tmp_path / "run/report.html").read_text()):
        assert "94.7% exactly, 5.3% by a borrowed reference, 0% not at all" in text
        assert "an error, as a share of the signal, of" in text


@pytest.mark.full
@pytest.mark.parametrize("fused", [False, True], ids=["alone", "fused"])
@pytest.mark.parametrize("kind", ["MatMul", "Exp", "Tanh"])
def test_an_error_of_the_stated_size_does_show(chain, plant, kind, fused):
    reach = checked(chain).reach
    size = 2 * (reach.window_resolution if fused else reach.op_resolution)
    assert size < 1e-3
    plant(Wrong(kind, f"$y = Mul($right, #{1 + size:.8f})", fused=fused))
    assert checked(chain).verdict == "fail"


@pytest.mark.full
def test_soak_says_how_far_its_first_outputs_were_verified(chain, command):
    done = command("soak", chain, "--runs", 20, "--json")
    assert "5.3% by a borrowed reference" in done.stderr
    assert 0 < json.loads(done.stdout)["tracks"][0]["result"]["reach"]["whole_resolution"] < 1e-3


@pytest.mark.full(but=["words0-*"])
@pytest.mark.parametrize(
    ("words", "indices"),
    [
        ([], [0, 1, 3, 4]),
        ([1, "3-4"], [1, 3, 4]),
        (["matmul", "SHAPE"], [0, 2]),
        (["/block/b"], [1]),
        (["/block/[ay]"], [0, 4]),
        (["all"], [0, 1, 2, 3, 4]),
    ],
)
def test_ops_are_picked_by_index_type_or_name(chain, words, indices):
    found = checked(chain, ops=words)
    assert (found.verdict, [each.op_index for each in found.ops]) == ("pass", indices)
    assert (found.reach.unjudged > 0) == (not {0, 1, 3, 4} <= set(indices))


def test_a_word_that_picks_no_op_is_an_error(chain):
    with pytest.raises(NpuvetError, match="Conv"):
        checked(chain, ops=["Exp", "Conv"])


@pytest.mark.full
def test_only_the_picked_ops_and_their_windows_can_fail(chain, plant):
    plant(negated("Exp", after="MatMul"))
    assert checked(chain, ops=["1-4"]).verdict == "pass"
    assert checked(chain, ops=["0-1"]).window == (0, 1)


def test_a_wrong_op_is_shown_with_its_name(chain, plant, command):
    plant(negated("Tanh"))
    assert "/block/y" in command("check", chain, "-n", 2).stdout


def test_every_edge_and_each_spelled_out_block_lies_in_a_window(tmp_path):
    plan = Plan(reading.read(models.block(tmp_path)))
    windows = [set(x) for each in Windows(plan, plan.steps).ending_in.values() for x in each]
    pairs = [
        {step, plan.producers[edge]}
        for step in plan.steps
        for edge in step.inputs
        if edge in plan.producers and not (step.is_shape or plan.producers[edge].is_shape)
    ]
    assert len(pairs) > 20
    assert [pair for pair in pairs if not any(pair <= window for window in windows)] == []
    for kinds in (
        {"Div", "Erf", "Add", "Mul"},
        {"ReduceMean", "Sub", "Pow", "Sqrt", "Div"},
        {"MatMul", "Div", "Add", "Softmax"},
    ):
        assert any(kinds <= {step.operation.kind for step in window} for window in windows)
