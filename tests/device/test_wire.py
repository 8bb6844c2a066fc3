"""Messages carry arrays whole, and nothing but data."""

import io
import json
import struct

import numpy as np
import pytest

import npuvet
from npuvet.device import wire
from npuvet.ops import SPECS
from npuvet.tensor import FLOAT8


def decode(content):
    stream = io.BytesIO(content)
    return wire.decode(stream.readinto)


def test_arrays_of_any_shape_and_layout_arrive_equal():
    arrays = [np.array(-1.5, np.float32), np.zeros((0, 3), np.int8), np.arange(6).reshape(2, 3).T]
    header, received = decode(b"".join(wire.encode({"event": "é"}, arrays)))
    assert header == {"event": "é"}
    for array, copy in zip(arrays, received, strict=True):
        np.testing.assert_array_equal(copy, array, strict=True)


def test_a_beat_is_an_empty_message():
    assert decode(wire.BEAT) == ({}, [])


@pytest.mark.parametrize(
    "message", [[{}, [["O", [1]]]], [{}, [["u1", [1 << 40]]]], [{}, [["u1", [-1]]]], [3, []], "x"]
)
def test_a_malformed_message_is_refused(message):
    text = json.dumps(message).encode()
    with pytest.raises(wire.GarbledError):
        decode(b"npv1" + struct.pack("<I", len(text)) + text)


def test_stray_text_is_refused():
    with pytest.raises(wire.GarbledError, match="Welcome"):
        decode(b"Welcome to the board\n")


ECHO = """
import importlib.util
FORMATS = ["onnx"]

class Model:
    def __init__(self, content, options):
        assert importlib.util.find_spec("ml_dtypes") is None

    def run(self, inputs):
        assert inputs[0].dtype.kind in "ifub"
        return [inputs[0].%s]
"""


@pytest.mark.parametrize(("step", "verdict"), [("T", "pass"), ("reshape(7, 5)", "fail")])
def test_each_type_crosses_to_a_python_with_no_ml_dtypes(board_python, tmp_path, step, verdict):
    (tmp_path / "echo.py").write_text(ECHO % step)
    ids = [f"transpose/{dtype.value}/input=5x7/order=1x0" for dtype in SPECS["transpose"].types]
    assert {"bfloat16", "float16", "int64", "bool"} <= {x.split("/")[1] for x in ids}
    run = npuvet.run_ops(
        npuvet.Selection(ids=ids), target=str(tmp_path / "echo.py"), python=board_python, shrink=0
    )
    assert [result.verdict for result in run.results] == [verdict] * len(ids)


@pytest.mark.parametrize("dtype", FLOAT8, ids=str)
def test_float8_crosses_as_its_bits(board_python, tmp_path, dtype):
    table = np.arange(256, dtype=np.uint8).view(dtype.numpy).astype(np.float32)
    body = f"np.frombuffer({table.tobytes()!r}, np.float32)[inputs[0]]"
    source = "import numpy as np\n" + ECHO.replace("inputs[0].%s", body)
    (tmp_path / "widen.py").write_text(source)
    selection = npuvet.Selection(ids=[f"cast/{dtype.value}/input=300/to=float32"])
    assert npuvet.run_ops(selection, target=str(tmp_path / "widen.py"), python=board_python).ok
