"""The limit on a whole model's error holds sound devices, however few values it rests on."""

import numpy as np
import pytest

from npuvet.formats.network import Edge
from npuvet.judge.spread import Spread

FLOATS = Edge(name="y", type="float32", shape=None)


def agreement(random, sizes, values, error=1.0):
    """Each input has noise of its own size. The device's is `error` times the reference's."""
    spread, actual = Spread(FLOATS), []
    for size in sizes:
        plain = np.full(values, 1e6)
        spread.add(plain, [plain + size * random.normal(size=values) for _ in range(8)])
        actual.append(plain + error * size * random.normal(size=values))
    return spread.agreement(actual)


@pytest.mark.full
@pytest.mark.parametrize(("sizes", "values"), [([1], 1), ([1, 0.01, 0.01], 2), ([1] * 4, 3)])
def test_a_sound_device_is_hardly_ever_past_the_limit(sizes, values):
    random = np.random.default_rng(0)
    assert sum(agreement(random, sizes, values).is_wrong for _ in range(500)) <= 2


def test_with_many_values_the_limit_is_twice_the_spread():
    random = np.random.default_rng(0)
    assert agreement(random, [1] * 16, 10, error=2.5).is_wrong
    assert not agreement(random, [1] * 16, 10, error=1.5).is_wrong


def test_a_nan_is_wrong_and_a_wide_spread_is_blind():
    random = np.random.default_rng(0)
    assert agreement(random, [1], 5, error=np.nan).is_wrong
    assert agreement(random, [1e6], 5).blind
    assert not agreement(random, [1], 5).blind


def test_indices_are_counted_and_not_subtracted():
    spread = Spread(Edge(name="class", type="int64", shape=None))
    for number in range(16):
        spread.add(np.array([number]), [np.array([number])] * 8)
    assert not spread.agreement([np.array([n or 900]) for n in range(16)]).is_wrong
    assert spread.agreement([np.array([n + 1]) for n in range(16)]).is_wrong
