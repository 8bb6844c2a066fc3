"""The functions of native/shim.cpp."""

import ctypes
import itertools
import os
from ctypes import c_char_p, c_int, c_size_t, c_uint64, c_void_p

_PATH = os.environ["STAND_IN_SHIM"]


def _function(name, result, *arguments, library=ctypes.PyDLL):
    function = getattr(library(_PATH), name)
    function.restype, function.argtypes = result, arguments
    return function


def listed(function, handle):
    """What it gives for 0, 1 and so on, until it gives nothing."""
    return list(itertools.takewhile(bool, (function(handle, n) for n in itertools.count())))


graph_open = _function("graph_open", c_void_p, c_char_p)
graph_close = _function("graph_close", None, c_void_p)
graph_root = _function("graph_root", c_void_p, c_void_p)
subgraph_child = _function("subgraph_child", c_void_p, c_void_p, c_size_t)
subgraph_name = _function("subgraph_name", c_char_p, c_void_p)
subgraph_has = _function("subgraph_has", c_size_t, c_void_p, c_char_p)
subgraph_text = _function("subgraph_text", c_char_p, c_void_p, c_char_p)
tensor_name = _function("tensor_name", c_char_p, c_void_p)
tensor_type = _function("tensor_type", c_char_p, c_void_p)
tensor_integer = _function("tensor_integer", c_int, c_void_p, c_char_p)
tensor_size = _function("tensor_size", c_size_t, c_void_p, c_size_t)
runner_open = _function("runner_open", c_void_p, c_void_p, c_char_p)
runner_close = _function("runner_close", None, c_void_p)
runner_input = _function("runner_input", c_void_p, c_void_p, c_size_t)
runner_output = _function("runner_output", c_void_p, c_void_p, c_size_t)
runner_wait = _function("runner_wait", c_int, c_void_p, c_int)
# As on a board, this is the only call that releases the GIL.
runner_execute = _function("runner_execute", c_uint64, c_void_p, c_void_p, library=ctypes.CDLL)
