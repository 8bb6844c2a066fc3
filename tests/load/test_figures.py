"""Percentiles, intervals, bounds, timelines and trends."""

import math

import numpy as np
import pytest
from hypothesis import given, strategies as st

from npuvet.device.load.vitals import temperature
from npuvet.device.load.worker import BINS_PER_E
from npuvet.judge.latency import Histogram, failure_bound, median_interval
from npuvet.judge.timeline import MOST_POINTS, Point, Timeline, trends
from npuvet.reports.load import figure


@given(st.lists(st.floats(1e-6, 100), min_size=1))
def test_percentiles_are_those_of_the_times(seconds):
    latency = Histogram((round(BINS_PER_E * math.log(x)), 1) for x in seconds).latency()
    wanted = np.percentile(seconds, [50, 90, 99, 100], method="inverted_cdf") * 1000
    found = [latency.p50_ms, latency.p90_ms, latency.p99_ms, latency.max_ms]
    assert found == pytest.approx(wanted, rel=6e-4)


@pytest.mark.parametrize("rounds", [6, 20, 51])
def test_the_interval_holds_the_median_95_times_in_100(rounds):
    draws = np.random.default_rng(0).lognormal(size=(3000, rounds)).tolist()
    held = np.mean([low <= 1 <= high for low, high in map(median_interval, draws)])
    assert 0.945 < held < 0.985


def test_five_rounds_give_no_interval_and_many_give_one():
    assert median_interval([1, 2, 3, 4, 5]) is None
    assert median_interval(range(20_000)) == (9860, 10_139)


def test_the_bound_leaves_a_clean_run_one_chance_in_20():
    assert (1 - failure_bound(59)) ** 59 == pytest.approx(0.05)


def timeline(seconds=100, memory=lambda t: 50, files=lambda t: 7, rate=lambda t: 1000):
    made = Timeline()
    for step in range(1, 1001):
        share = step / 1000
        made.add(
            Point(
                seconds=share * seconds,
                duration=seconds / 1000,
                runs=round(rate(share) * seconds / 1000),
                memory_mb=memory(share),
                mapped_mb=memory(share) * 4,
                open_files=int(files(share)),
                temperature=40 + 50 * share,
            )
        )
    return made.points


def test_a_timeline_stays_short_and_loses_no_run():
    points = timeline()
    assert MOST_POINTS / 3 <= len(points) <= MOST_POINTS
    assert sum(point.runs for point in points) == 100_000
    assert (points[-1].seconds, points[-1].temperature) == (100, 90)


@pytest.mark.parametrize(
    ("course", "said"),
    [
        ({"memory": lambda t: 50 + 10 * t}, "about 100 bytes a run"),
        ({"memory": lambda t: 50 + 10 * t + 30 * (t * 40 % 1)}, "memory grows"),
        ({"files": lambda t: 7 + 20 * t}, "open files grow"),
        ({"rate": lambda t: 1000 - 300 * t}, "went from 40 to 90 °C"),
        ({"rate": lambda t: 1000 if t < 0.3 else 600}, "from 1,000 to 600 runs a second"),
        ({}, None),
        ({"memory": lambda t: 50 + 100 * min(t, 0.3)}, None),
        ({"memory": lambda t: 50 + 64 * (t > 0.6)}, None),
        ({"memory": lambda t: 50 + 30 * (t * 40 % 1)}, None),
        ({"rate": lambda t: 300 if 0.5 < t < 0.7 else 1000}, None),
        ({"rate": lambda t: 10_000 - 3000 * t, "seconds": 2}, None),
    ],
)
def test_only_steady_growth_and_a_lasting_slow_down_are_trends(course, said):
    assert [said in trend.message for trend in trends(timeline(**course))] == [True] * bool(said)


def test_the_temperature_is_that_of_the_hottest_sensor_that_works(tmp_path):
    assert temperature(str(tmp_path)) is None
    readings = {
        "thermal/thermal_zone0/temp": "41500\n",
        "thermal/thermal_zone1/temp": "",
        "hwmon/hwmon0/temp1_input": "67250\n",
        "hwmon/hwmon0/temp2_input": "255000\n",
    }
    for name, text in readings.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert temperature(str(tmp_path)) == 67.25


@pytest.mark.parametrize(
    ("value", "text"), [(0, "0.00"), (0.012345, "0.0123"), (9.996, "10.0"), (123456.7, "123,457")]
)
def test_a_figure_has_three_digits_and_no_exponent(value, text):
    assert figure(value) == text
