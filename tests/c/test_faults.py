"""What becomes of a network that misbehaves, and what one costs on a chip."""

import contextlib
import functools
import os
import re
import uuid

import numpy as np
import pytest

from npuvet import NpuvetError
from npuvet.device.load import vitals
from npuvet.device.targets.c_host import CHost
from npuvet.judge.ruling import unfinished
from tests.c.folders import network, opened, run_on
from tests.programs import device, eventually, marked_processes

PAST, BEFORE, CHANGES, FAILS, WILD, SPINS, DEEP = range(1, 8)
ABORTS, IDLE, EXITS, WORKSPACE, AT, LOOPS, LEAKS = range(8, 15)


@pytest.fixture(scope="module")
def built(source, tmp_path_factory):
    folder = network(tmp_path_factory.mktemp("moody"), "moody")
    return functools.cache(
        lambda target: opened(folder, f"{target}{',' if ':' in target else ':'}entry=moody", source)
    )


@pytest.fixture
def moody(built, trial):
    return lambda target, *values: trial(built(target), target, values)


@pytest.mark.full(but=["c-*"])
@pytest.mark.parametrize(
    ("mood", "ending", "words"),
    [
        (PAST, "error", "wrote past the end of output 0 (y), as far as byte 8"),
        (BEFORE, "error", "wrote before the start of output 0 (y), as far as byte 4"),
        (WORKSPACE, "error", "wrote past the end of a workspace"),
        (CHANGES, "error", "changed input 0 (x)"),
        (FAILS, "error", "run returned status -7"),
        (ABORTS, "crash", "called TVMPlatformAbort with the code 0x501"),
        (EXITS, "crash", "exit"),
    ],
)
def test_misbehaviour_is_named(mood, ending, words, target, moody):
    outcome = moody(target, mood)
    assert outcome.ending.value == ending
    assert words in outcome.message
    assert unfinished(outcome).diagnosis.startswith(
        "the device reported" if mood == FAILS else "in run 1: "
    )


@pytest.mark.full(but=["c"])
def test_an_unwritten_output_is_poison(target, moody):
    assert np.isnan(moody(target, IDLE).runs[0][0]).all()


def test_an_endless_loop_is_a_timeout_and_leaves_no_process(cortex_m, built, monkeypatch):
    model = built(cortex_m)
    monkeypatch.setenv("NPUVET_TEST_MARK", mark := uuid.uuid4().hex)
    with device(cortex_m, timeout=1.5) as chip:
        outcome = run_on(chip, model, [SPINS])
    assert (outcome.ending.value, outcome.message[-8:]) == ("timeout", "in run 1")
    eventually(lambda: set(marked_processes(mark)) <= {os.getpid()}, seconds=10)


def test_a_wild_write_on_the_host_is_a_crash(moody):
    outcome = moody("c", AT, 8)
    assert outcome.ending.value == "crash"
    assert re.search("SIGSEGV.*sanitize=address", outcome.message)


@pytest.mark.full
def test_a_sanitizer_names_the_line(moody):
    outcome = moody("c:sanitize=address", PAST)
    assert outcome.ending.value == "crash"
    assert re.search(r"just outside a buffer at .*moody\.c:22 in moody", outcome.message)


@pytest.mark.full
@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([WILD], r"hard fault at 0x080\w{5} in wild: a forbidden access to 0x70000004"),
        ([AT, 0], r"hard fault at 0x080\w{5} in moody: a forbidden access to 0x00000000"),
        ([AT, 0x0800_0400], "a forbidden access to 0x08000400"),
        ([DEEP, 200_000], r"the stack overflowed its [\d,]+ bytes by at least 10\d,\d{3}"),
    ],
)
def test_a_hard_fault_is_a_crash_with_its_address(values, words, cortex_m, moody):
    outcome = moody(cortex_m, *values)
    assert outcome.ending.value == "crash"
    assert re.search(words, outcome.message), outcome.message
    assert unfinished(outcome).diagnosis.startswith("in run 1: hard fault")


# Turns of two instructions. In the first number of them, the STM32's timer wraps.
@pytest.mark.full
@pytest.mark.parametrize(("options", "many"), [("", 20_000_000), (":machine=mps2-an500", 1000)])
def test_instructions_are_counted_exactly_and_repeatably(options, many, cortex_m, moody):
    spec = cortex_m + options
    counts = [moody(spec, LOOPS, turns).counters["instructions"] for turns in (1, 1, many)]
    assert 20 < counts[0] == counts[1] < 200
    assert counts[2] - counts[0] == 2 * (many - 1)


def test_the_count_does_not_depend_on_which_input_comes_last(cortex_m, built, trial):
    short, long = [LOOPS, 1], [LOOPS, 500]
    counters = [
        trial(built(cortex_m), cortex_m, *runs).counters for runs in ([long], [long, short])
    ]
    assert counters[0] == counters[1]


def test_a_soak_sees_what_the_networks_process_holds(built):
    with contextlib.closing(CHost({}).load(built("c").content)) as session:
        before = vitals.held()["memory_mb"]
        session.run([np.float32([LEAKS, 50e6, *[0] * 14]).reshape(1, 4, 4, 1)])
        assert vitals.held()["memory_mb"] - before > 45


def test_peak_stack_follows_the_deepest_frame(cortex_m, moody):
    small, large = (moody(cortex_m, DEEP, size).counters for size in (1000, 9000))
    assert large["peak_stack_bytes"] - small["peak_stack_bytes"] == 8000
    assert large["ram_bytes"] - small["ram_bytes"] == 8000


def hungry(folder, constants, variables, frame):
    (folder / "net.c").write_text(
        f"const char table[{constants}] = {{1}}; volatile char arena[{variables}];"
        f"void entry(const float *x, float *y) {{ volatile char frame[{frame}];"
        "frame[0] = arena[(int)*x]; *y = frame[0] + table[(int)*x]; }"
    )
    return folder


@pytest.mark.full
def test_a_network_that_does_not_fit_says_by_how_much(cortex_m, source, tmp_path):
    folder = hungry(tmp_path, 1_100_000, 100_000, 40_000)
    with pytest.raises(NpuvetError, match="does not fit netduinoplus2") as refusal:
        opened(folder, cortex_m, source)
    flash, ram = (
        int(x.replace(",", "")) for x in re.findall(r"([\d,]+) more than", str(refusal.value))
    )
    # The harness takes a little of each.
    assert 0 < flash - (1_100_000 - 2**20) < 5000
    assert 0 < ram - (140_000 - 2**17) < 1500


@pytest.mark.full
def test_a_network_runs_in_just_the_ram_that_is_reported(cortex_m, source, trial, tmp_path):
    folder = hungry(tmp_path, 100, 10_000, 5_000)
    needed = opened(folder, cortex_m, source).facts()["ram_bytes"]
    tight = opened(folder, f"{cortex_m}:ram={needed}", source)
    assert trial(tight, cortex_m, [0]).runs[0][0][0, 0] == 1
    with pytest.raises(NpuvetError, match="which is 8 more than"):
        opened(folder, f"{cortex_m}:ram={needed - 8}", source)
