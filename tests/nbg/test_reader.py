"""What the reader makes of whole graphs, and of all that is not one."""

import contextlib
import math
import struct
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

import npuvet
from npuvet.errors import NpuvetError
from npuvet.formats.nbg.reader import read
from npuvet.formats.network import MalformedError
from npuvet.reports.nbg_listing import listing
from tests.nbg.writer import Port, signed, write

VERSIONS = pytest.mark.parametrize(
    "version", [0x10002, 0x10007, 0x10009, 0x1000E, 0x1001E, 0x20005], ids=hex
)
FIXED = Port(dims=(6, 2), format=5, scheme=1, position=-3, scale=math.nan)
FLOAT = Port(dims=(9,), format=1, scheme=0)


def parsed(content):
    return read(content, Path())


def wrapped(content):
    return struct.pack("<4s12xQ", b"RKNN", len(content)) + content + b'{"more": 1}'


@VERSIONS
def test_every_version_tells_its_tensors_chip_and_engines(version):
    model = parsed(write(version, [Port(format=3, zero_point=-9), FIXED], [FLOAT]))
    assert [(x.type, x.shape, x.scales, x.zero_points) for x in model.inputs + model.outputs] == [
        ("int8", (1, 4, 5, 3), (0.5,), (-9,)),
        ("int16", (2, 6), (8.0,), (0,)),
        ("float16", (9,), (), ()),
    ]
    assert model.ops == {"NN": 2, "shader": 1, "TP": 1}
    facts = model.facts()
    assert (facts["name"], facts["version"], facts["memory_pool_bytes"]) == ("net", version, 4096)
    assert (facts["chip_id"], facts["chip"]) == (0x88, "Amlogic A311D")
    assert facts["stored_inputs"][1].items() >= {"dims": [6, 2], "position": -3}.items()


def test_every_type_has_its_name():
    model = parsed(write(0x1001E, [Port(format=code, scheme=0) for code in range(14)]))
    assert " ".join(edge.type for edge in model.inputs) == (
        "float32 float16 uint8 int8 uint16 int16 int8 bfloat16 int32 uint32 int64 uint64 float64 "
        "type13"
    )


def test_an_rknn_is_unwrapped_for_the_target(tmp_path):
    content, path = write(0x1000E, chip=0xB5), tmp_path / "model.rknn"
    path.write_bytes(wrapped(content))
    assert parsed(path.read_bytes()).content == content
    assert npuvet.inspect_model(path).facts["chip"] == "Rockchip RV1126"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\2\0v2.13-rc".ljust(200, b"\0"), "Paddle-Lite"),
        (wrapped(b"CYPT" * 50), "no plain Network Binary Graph"),
        (wrapped(write(0x1001E))[:500], "cut short"),
        (b"{ a notebook }", "not a Network Binary Graph"),
        (b"VPMN" + struct.pack("<II", 0x30000, 1) + bytes(600), "newer than npuvet"),
        (write(0x20005)[:-20] + b"\1" + write(0x20005)[-19:], "checksum"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file_is_named(content, words, tmp_path):
    (tmp_path / "model.nb").write_bytes(content)
    with pytest.raises(NpuvetError, match=words):
        npuvet.inspect_model(tmp_path / "model.nb")


@pytest.mark.parametrize("version", [0x1000E, 0x1001E, 0x20005], ids=hex)
@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ({"piece": 9}, "a piece of its"),
        ({"operations": [(2, 2, 0, 0, 0, 0)]}, "no command"),
        ({"operations": [(2, 0, 1, 0, 0, 0)]}, "no layer"),
        ({"operations": [(2, 0, 0, 2, 0, 0)]}, "no state"),
        ({"operations": [(2, 0, 0, 0, 3, 1)]}, "patches"),
        ({"operations": [(900, 0, 0, 0, 0, 0)]}, "no known type"),
        ({"outputs": []}, "no outputs"),
        ({"inputs": [Port(dims=(1,) * 7)]}, "7 axes"),
        ({"inputs": [Port(dims=(4, 0))]}, "sizes"),
        ({"inputs": [Port(dims=(1 << 20, 1 << 20))]}, "sizes"),
        ({"inputs": [Port(format=99)]}, "no known type"),
        ({"inputs": [Port(scheme=3)]}, "quantization"),
        ({"inputs": [Port(scale=math.nan)]}, "scale"),
        ({"inputs": [Port(scale=0)]}, "scale"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_points_nowhere_is_refused(version, damage, words):
    with pytest.raises(MalformedError, match=words):
        parsed(write(version, **damage))


@VERSIONS
def test_a_graph_cut_at_any_length_is_refused(version):
    content = write(version)
    for length in range(1, len(content)):
        with pytest.raises(MalformedError, match="cut short"):
            parsed(content[:length])


@pytest.mark.full
@settings(max_examples=400)
@given(
    st.sampled_from([0x10009, 0x1001E, 0x20005]),
    st.lists(
        st.tuples(st.integers(1, 270), st.integers(0, 2**32 - 1) | st.integers(0, 2000)),
        min_size=1,
        max_size=4,
    ),
)
def test_damage_gives_a_clear_error_or_a_usable_model(version, changes):
    content = bytearray(write(version))
    for word, value in changes:
        struct.pack_into("<I", content, 4 * word, value)
    with contextlib.suppress(MalformedError):
        model = parsed(signed(bytes(content)) if version == 0x20005 else bytes(content))
        assert model.outputs
        assert all(0 < scale < math.inf for x in model.inputs + model.outputs for scale in x.scales)
        assert model.rows()


def test_the_listing_has_the_lines_of_nbg_runner():
    model = parsed(write(0x20005, [Port((3, 224, 224, 1), scale=2 / 255)], [FIXED, FLOAT]))
    assert list(listing(model)) == [
        "Number of Inputs: 1",
        " Input: 0",
        "\tShape: { 3 224 224 1 }",
        "\tFormat: UINT8 - ASYMMETRIC_PER_TENSOR(0.007843, 7)",
        "Number of Outputs: 2",
        " Output: 0",
        "\tShape: { 6 2 }",
        "\tFormat: INT16 - DYNAMIC_FIXED_POINT(8.000000, 0)",
        " Output: 1",
        "\tShape: { 9 }",
        "\tFormat: FLOAT16 - NONE(1.000000, 0)",
    ]
