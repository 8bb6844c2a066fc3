"""Wrong outputs that no known fault gives are described, and get no cause."""

import numpy as np
import pytest

from npuvet.judge import compare
from npuvet.judge.diagnosis import explain
from npuvet.precision import Arithmetic
from npuvet.suites.catalog import find_case
from npuvet.tensor import DType
from tests.suites.listed import quick

CONV = "conv2d/{}/input=3x12x12x4/kernel=3x3/filters=20/padding=same"
NOISE = np.random.default_rng(0).integers(-100, 100, (3, 12, 12, 20))


def explained(spoil, case=None):
    built = find_case(case or CONV.format("int8")).build()
    output, runs = built.graph.outputs[0], range(len(built.runs))
    expected = [built.bounds(run, Arithmetic()) for run in runs]
    spoiled = (spoil(built.exact(run)[0].copy(), output.quantization.zero_point) for run in runs)
    actual = [[output.nearest(output.real(values))] for values in spoiled]
    actual = [
        [first, *(np.asarray(b.storable()[0], b.tensor.dtype.numpy) for b in others)]
        for (first,), (_, *others) in zip(actual, expected, strict=True)
    ]
    mismatch = compare.wrong_values(actual, expected, 0, built.exact)

    if mismatch is None:
        return None

    def source(run):
        return built.graph, built.runs[run]

    evidence = explain.gather(actual, expected, built.exact, source, mismatch, Arithmetic(), 0)
    return explain.explain(evidence)


def noise_at(*places):
    def spoil(values, zero):
        for place in places:
            values[place] = NOISE[place]
        return values

    return spoil


@pytest.mark.parametrize(
    ("places", "words"),
    [
        ([np.s_[...]], "everywhere"),
        ([np.s_[..., 17:]], "only in the last 3 channels"),
        ([np.s_[..., 1::4]], "only in one channel of every 4"),
        ([np.s_[1]], "only in batch slot 1"),
        ([np.s_[:, :, 5:]], "only past column 4"),
        ([np.s_[:, -1], np.s_[:, :, -1]], "only at the bottom and right borders"),
        ([np.s_[:, [0, -1]], np.s_[:, :, [0, -1]]], "only at the borders"),
        ([np.s_[2, 11, 11, 15:]], "only in the last 5 values"),
    ],
)
def test_where(places, words):
    found = explained(noise_at(*places))
    assert (found.where, found.cause) == (words, "")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda x, zero: x + 7, "off by a constant offset of +7 steps"),
        (lambda x, zero: (x - zero) * 0.7 + zero, "off by a factor of 0.7"),
        (lambda x, zero: np.roll(x, 1, 3), "permuted: the right values, in the wrong places"),
        (lambda x, zero: np.where(NOISE > 90, 5, x), "all 5"),
        (lambda x, zero: np.where(x > 40, 127, x), "saturated at the ends of the type"),
    ],
)
def test_how(spoil, words):
    found = explained(spoil)
    assert (found.how, found.cause) == (words, "")


def test_floats_of_reduced_precision_or_with_a_gain():
    case = CONV.format("float32")
    assert "right to about 11 bits" in explained(lambda x, _: np.float16(x), case).how
    assert explained(lambda x, _: x * 1.002, case).how == "off by a factor of 1.002"


def test_the_heat_maps_show_the_places():
    heat = explained(noise_at(np.s_[:, -1, :, :2])).heat
    assert [bool(row[0]) for row in heat.positions] == [False] * 11 + [True]
    assert heat.channels == (9, 9, *[0] * 18)


def test_a_few_values_name_no_cause_though_one_fits():
    found = explained(
        lambda x, zero: np.trunc(x - zero) + zero, "fully_connected/int8/input=2x8/units=4"
    )
    assert "results_are_not_rounded" in found.fits
    assert found.cause == ""


@pytest.mark.full
def test_garbage_from_any_op_gets_a_description_and_no_cause():
    small = [case for case in quick() if case.spec.work < 3000 and case.recipe.runs < 9]
    # Garbage makes every flag true, which other ops do too.
    small = [case for case in small if case.recipe.dtype is not DType.BOOL]
    cases = {(case.op, case.recipe.dtype): case.id for case in small}
    random = np.random.default_rng(0)

    def garbage(values, zero):
        return np.asarray(values + random.normal(size=values.shape) * (np.abs(values).max() + 30))

    for case in [*cases.values(), "add/int8/a=scalar/b=scalar/runs=8"]:
        found = explained(garbage, case)
        assert (bool(found.where), bool(found.how), found.cause) == (True, True, ""), case
        if "/float32/" in case and find_case(case).build().graph.outputs[0].dtype.is_float:
            assert "NaN" in explained(lambda x, zero: x * np.nan, case).how
