"""A few calls of the `vart` module that boards ship, over Debian's libvart."""

import ctypes
import os

import _shim
import xir

# VART's own runner has no way to fail but to abort, so a bad status is made here.
_STATUS = {"start-status": (1, 0), "end-status": (0, 1)}.get(os.environ["STAND_IN_FAULT"], (0, 0))


class Runner:
    def __init__(self, handle):
        self._handle, self._close = handle, _shim.runner_close

    def __del__(self):
        self._close(self._handle)

    @staticmethod
    def create_runner(subgraph, mode):
        return Runner(_shim.runner_open(subgraph.handle, mode.encode()))

    def get_input_tensors(self):
        return [xir.Tensor(tensor) for tensor in _shim.listed(_shim.runner_input, self._handle)]

    def get_output_tensors(self):
        return [xir.Tensor(tensor) for tensor in _shim.listed(_shim.runner_output, self._handle)]

    def execute_async(self, inputs, outputs):
        """Like the real one, it needs writable int8, and looks at no shape."""
        arrays = [*inputs, *outputs]
        addresses = (ctypes.c_void_p * len(arrays))()
        for number, array in enumerate(arrays):
            if array.dtype.char != "b":
                os.abort()
            addresses[number] = ctypes.addressof(ctypes.c_char.from_buffer(array))
        job, status = divmod(_shim.runner_execute(self._handle, addresses), 2**32)
        return job, status or _STATUS[0]

    def wait(self, job):
        number, _ = job
        return _shim.runner_wait(self._handle, number) or _STATUS[1]
