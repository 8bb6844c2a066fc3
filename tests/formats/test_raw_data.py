"""Weights that are taken out of an ONNX model's bytes are those that the library would read."""

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, strategies as st

from npuvet.formats.onnx import raw_data


def serialized(*sizes):
    arrays = (np.arange(size, dtype=np.float32) for size in sizes)
    tensors = [onnx.numpy_helper.from_array(x, f"w{n}") for n, x in enumerate(arrays)]
    return onnx.helper.make_model(
        onnx.helper.make_graph([], "g", [], [], tensors)
    ).SerializeToString()


MODEL = serialized(3, 20_000, 5, 40_000)


def parsed(content, values=None):
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError:
        return None
    return onnx.ModelProto.FromString(raw_data.joined(model, values)) if values else model


def test_only_large_weights_are_taken_out():
    outline, values = raw_data.split(MODEL)
    assert {place: len(each) for place, each in values.items()} == {1: 80_000, 3: 160_000}
    assert len(outline) < 200
    assert parsed(outline, values) == parsed(MODEL)


@pytest.mark.parametrize("more", [serialized(30_000), b"\x08\x09" * 1000, b"\x0b\x0c"])
def test_unusual_bytes_are_left_to_the_library(more):
    assert raw_data.split(MODEL + more) == (MODEL + more, {})


@given(st.integers(0, 100) | st.integers(80_040, 80_140), st.integers(0, 255), st.booleans())
def test_a_damaged_model_reads_as_the_library_reads_it(place, byte, is_cut):
    content = MODEL[:place] + bytes([byte]) + MODEL[place + 1 :] * (not is_cut)
    assert parsed(*raw_data.split(content)) == parsed(content)
