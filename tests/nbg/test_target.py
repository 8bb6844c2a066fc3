"""The openvx target: on a library that stands for a board's, and on the vendor's simulator."""

import os
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import npuvet
from npuvet.device.nbg import tables
from npuvet.errors import NpuvetError
from npuvet.formats import reading
from npuvet.link import simulator
from npuvet.link.spec import TargetSpec
from npuvet.outcome import Ending
from tests.nbg.graphs import CHIP
from tests.nbg.writer import Port, signed, write
from tests.programs import device
from tests.source.judging import verdict

INPUT = [np.zeros((1, 4, 5, 3), np.uint8)]


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    library = tmp_path_factory.mktemp("board") / "libOpenVX.so"
    source = Path(__file__).with_name("board.c")
    subprocess.run(
        [os.environ.get("CC", "cc"), "-shared", "-fPIC", source, "-o", library], check=True
    )
    return library


@pytest.fixture
def hollow_simulator(tmp_path, monkeypatch):
    for name in simulator.FILES:
        (tmp_path / name).touch()
    monkeypatch.setenv(simulator.FOLDER_VARIABLE, str(tmp_path))


def tried(tested, content, runs=()):
    tested.submit(content, runs)
    return tested.collect()


@pytest.mark.parametrize(
    ("failing", "ending"),
    [
        ("", Ending.DONE),
        ("vxImportKernelFromURL", Ending.REFUSED),
        ("vxCreateGenericNode", Ending.ERROR),
        ("vxVerifyGraph", Ending.ERROR),
        ("vxProcessGraph", Ending.ERROR),
    ],
)
def test_every_handle_is_released_whichever_call_fails(failing, ending, board, monkeypatch):
    monkeypatch.setenv("FAIL_AT", failing)
    with device(f"openvx:library={board}") as tested:
        outcome = tried(tested, write(0x1001E), [INPUT])
    assert outcome.ending is ending
    assert failing in outcome.message
    lines = [line.split() for line in outcome.log.splitlines()]
    made, released = (Counter(kind for x, kind in lines if x == y) for y in ("made", "released"))
    assert made == released
    assert made["Tensor"] == (0 if ending is Ending.REFUSED else 2)


@pytest.mark.parametrize(("failing", "removed"), [("", 1), ("vxRemoveKernel", 0)])
def test_a_kernel_leaves_its_context_if_the_driver_lets_it(failing, removed, board, monkeypatch):
    monkeypatch.setenv("FAIL_AT", failing)
    with device(f"openvx:library={board}") as tested:
        log = tried(tested, write(0x1001E)).log
    assert (log.count("removed Kernel"), log.count("released Kernel")) == (removed, 1)


def test_outputs_that_are_never_written_differ_from_run_to_run(board):
    with device(f"openvx:library={board}") as tested:
        (first,), (second,) = tried(tested, write(0x1001E), [INPUT, INPUT]).runs
    assert (first != second).all()


def test_what_cannot_run_never_reaches_the_library(board):
    refusals = {
        "cut short": write(0x1001E)[:-1],
        "image of uint8": write(0x1001E, [Port(object=1)]),
        "for chip 0x15 (STM32MP25), and this is 0x88 (Amlogic A311D)": write(0x1001E, chip=0x15),
    }
    with device(f"openvx:library={board}") as tested:
        for words, content in refusals.items():
            outcome = tried(tested, content)
            assert (outcome.ending, outcome.log) == (Ending.REFUSED, "")
            assert words in outcome.message


def test_a_board_and_the_simulator_are_never_taken_for_each_other(
    board, hollow_simulator, monkeypatch
):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(board.parent))
    with device("openvx") as tested, pytest.raises(NpuvetError, match=r"both .*simulator=yes"):
        tested.start()
    with device("openvx:simulator=no") as tested:
        assert "simulator" not in tested.start().versions
    with device("openvx:simulator=yes") as tested, pytest.raises(NpuvetError, match="not load"):
        tested.start()


def test_a_library_that_is_missing_is_not_replaced(hollow_simulator, tmp_path):
    with device(f"openvx:library={tmp_path}/lost.so") as tested:  # noqa: SIM117
        with pytest.raises(NpuvetError, match=r"lost\.so does not load"):
            tested.start()


def test_with_no_library_it_tells_how_to_get_one(tmp_path, monkeypatch):
    monkeypatch.setenv(simulator.FOLDER_VARIABLE, str(tmp_path))
    with device("openvx") as tested, pytest.raises(NpuvetError, match="npuvet simulator WHEEL"):
        tested.start(only_probe=True)


def test_the_simulator_is_named_as_one_however_it_is_reached(simulator_folder):
    path = simulator_folder / "libOpenVX.so"
    with device(f"openvx:library={path},chip=0xBA") as tested:  # a chip that npuvet does not list
        versions = tested.start().versions
    assert (versions["simulator"], versions["chip"]) == ("VIP9000ULSI_PID0XBA", "0xBA")
    with device(f"openvx:library={path},simulator=no") as tested:  # noqa: SIM117
        with pytest.raises(NpuvetError, match="is a simulator"):
            tested.start()


def test_the_users_own_choice_of_chip_stands(monkeypatch):
    monkeypatch.setenv("VSIMULATOR_CONFIG", "VIPPICO_V3_PID0X99")
    assert "VSIMULATOR_CONFIG" not in simulator.variables(TargetSpec.parse("openvx:chip=0x88"))


def test_a_compiled_convolution_passes_against_its_source_and_no_other(nbg_conv):
    assert verdict(nbg_conv.graph, nbg_conv.source).both == ("pass", "pass")
    assert verdict(nbg_conv.graph, nbg_conv.wrong_source).both == ("fail", "fail")


@pytest.mark.full
def test_fixed_point_adds_under_a_boards_python(nbg_add, board_python, tmp_path, monkeypatch):
    a, b = np.float32(np.random.default_rng(0).integers(-120, 120, (2, 1, 3, 4, 5)))
    np.savez(tmp_path / "inputs.npz", a, b)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    inputs = npuvet.Inputs(files=[tmp_path / "inputs.npz"])
    inference = npuvet.run_model(nbg_add.graph, inputs, python=board_python)
    (total,) = inference.outputs[0].arrays.values()
    assert np.abs(total - (a + b)).max() == 1  # half a step, for the odd sums
    assert not os.listdir()


def test_fixed_point_passes_against_a_float_source(nbg_add):
    assert verdict(nbg_add.graph, nbg_add.source, {"input0": "a"}).spread == "pass"


def test_an_abort_of_the_simulator_is_a_crash_with_its_log(nbg_conv):
    content = bytearray(nbg_conv.graph.read_bytes())
    weights = bytes(tables.find(bytes(content)).table("weight").data)
    at = content.index(weights)
    content[at : at + len(weights)] = b"\xff" * len(weights)
    (edge,) = reading.read_any(nbg_conv.graph).inputs
    with device(f"openvx:chip={CHIP}", timeout=10) as tested:
        outcome = tried(tested, signed(bytes(content)), [[np.zeros(edge.shape, edge.type)]])
    assert outcome.ending is Ending.CRASH
    assert "ASSERT" in outcome.log
