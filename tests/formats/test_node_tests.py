"""The reference against the node tests that the onnx package generates."""

import warnings

import pytest
from onnx.backend.test.case.node import collect_testcases

from tests.formats.node_tests import disagreement

pytestmark = pytest.mark.full

# Its expected values are typed into its source, with four digits.
EXPLAINED = {"test_averagepool_2d_ceil_last_window_starts_on_pad"}


@pytest.fixture(scope="module")
def node_tests():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {x.name: x for x in collect_testcases(None) if "_expanded" not in x.name}


def test_most_are_judged_exactly_and_their_outputs_pass(node_tests, tmp_path):
    found = {
        name: disagreement(test.model, test.data_sets, tmp_path / "model.onnx")
        for name, test in node_tests.items()
    }
    assert {name for name, problem in found.items() if problem} == EXPLAINED
    assert sum(problem is not None for problem in found.values()) >= 0.75 * len(found)


@pytest.mark.parametrize("name", ["layer_normalization_default_axis", "attention_4d_gqa", "lrn"])
def test_an_output_that_is_a_thousandth_off_would_not_pass(node_tests, tmp_path, name):
    test = node_tests[f"test_{name}"]
    changed = [(inputs, [x * 1.001 for x in outputs]) for inputs, outputs in test.data_sets]
    assert "values are wrong" in disagreement(test.model, changed, tmp_path / "model.onnx")


def test_an_opset_that_is_newer_than_the_checked_ones_is_borrowed(
    node_tests, tmp_path, monkeypatch
):
    test = node_tests["test_relu"]
    assert disagreement(test.model, test.data_sets, tmp_path / "model.onnx") == ""
    monkeypatch.setattr("npuvet.formats.onnx.opsets.NEWEST_KNOWN", 13)
    assert disagreement(test.model, test.data_sets, tmp_path / "model.onnx") is None
