"""Features, shrinking and resemblance go by what a spec declares, and not by its fields' names."""

import pickle

import numpy as np
import pytest

from npuvet import NpuvetError
from npuvet.ops import SPECS
from npuvet.ops.fields import Axis, Operand, Window
from npuvet.ops.formula import Formula
from npuvet.ops.space import Space
from npuvet.ops.spec import SingleOpSpec
from npuvet.suites import smaller
from npuvet.suites.catalog import find_case
from npuvet.suites.features import features
from npuvet.suites.resembling import resembling

ID = "blend/int8/query=2x9x40/key=2x9x40/value=40/patch=5x7/heads=6/along=1/epsilon=1e-06"


class Blend(Formula):
    patch: tuple[int, int]
    heads: int
    along: int
    epsilon: float

    def value(self, query, key, value):
        return np.asarray(query * key + value)


class BlendSpec(SingleOpSpec):
    query: Operand
    key: Operand
    value: Operand
    patch: Window
    heads: int
    along: Axis = -1
    epsilon: float = 1e-5

    name = "blend"
    kind = Blend

    @classmethod
    def space(cls):
        return Space(attributes={})


@pytest.fixture
def case(monkeypatch):
    monkeypatch.setitem(SPECS, "blend", BlendSpec)
    return find_case(ID)


def test_fields_of_any_name_give_features(case):
    wanted = {"query rank": 3, "query channels": 40, "value rank": 1, "heads": 6, "along": "1"}
    wanted |= {"patch": "5x7", "patch height": 5, "patch shape": "wide", "epsilon": "1e-06"}
    assert wanted.items() <= features(case.op, case.spec, case.recipe).items()


def test_operands_of_any_name_shrink_and_a_window_is_spared_at_first(case):
    assert smaller.input_values(case) == 2 * (2 * 9 * 40) + 40
    first = next(smaller.candidates(case)).spec
    assert (first.query, first.key, first.value, first.patch) == ((2, 2, 2),) * 2 + ((2,), (5, 7))


def test_a_node_resembles_the_spec_that_built_it(case):
    (node,) = case.build().graph.nodes
    assert {found.spec for found in resembling(node, [False] * 3)} == {case.spec}


@pytest.mark.parametrize(
    ("typed", "spelled"), [("1E-6", "1e-06"), ("2.5e-12", "2.5e-12"), ("1e-3", "0.001")]
)
def test_a_small_float_has_one_spelling(case, typed, spelled):
    found = find_case(ID.replace("1e-06", typed))
    assert found.id == ID.replace("1e-06", spelled)
    assert found.spec.epsilon == float(typed)
    assert find_case(found.id) == found


@pytest.mark.parametrize("typed", ["1e+30", "nan", "1.5e-4", "1e-999"])
def test_a_float_that_an_id_could_not_spell_again_is_refused(case, typed):
    with pytest.raises(NpuvetError, match="epsilon needs a number"):
        find_case(ID.replace("1e-06", typed))


@pytest.mark.parametrize("op", SPECS)
def test_a_spec_can_be_sent_to_a_worker(op):
    """One that `of` makes must be assigned to its own name."""
    assert pickle.loads(pickle.dumps(SPECS[op])) is SPECS[op]
