"""Graphs as a target that takes everything would get them, drawn once for all tests."""

import functools

from npuvet import Graphs
from npuvet.jobs.fuzz import list_graphs
from npuvet.suites.catalog import find_case
from tests.tiers import IS_FULL

TARGETS = {"tflite": "litert-ref", "onnx": "onnxruntime"}
COUNT = 500 if IS_FULL else 150


@functools.cache
def drawn(format_name):
    return tuple(map(find_case, list_graphs(Graphs(), target=TARGETS[format_name], count=COUNT)))
