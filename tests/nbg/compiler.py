"""A program that has VeriSilicon's library compile one op, and saves it as a Network Binary Graph.

Its arguments are `conv` or `add`, an .npz of operands, and the file to write. For each tensor NAME
the archive has its values, which give its type and shape, and `NAME_q`: a scale and a zero point,
or a fixed-point position. Images are NCHW.
"""

import ctypes
import struct
import sys
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

import numpy as np

TYPES = {"int8": 2, "uint8": 3, "int16": 4, "int32": 6}
SATURATE, NEAREST_EVEN, FLOOR = 0xA001, 0x12002, 0x1A000
LIFETIME, HAS_VALUE = 0x781505, 0x781506

vx = ctypes.CDLL("libOpenVX.so")


def make(function, *arguments):
    function.restype = c_void_p
    handle = c_void_p(function(*arguments))
    assert vx.vxGetStatus(handle) == 0, function.__name__
    return handle


def tensor(context, values, quantization, is_constant):
    dims = values.shape[::-1]
    sizes, sizes_32 = c_size_t * len(dims), (ctypes.c_uint32 * len(dims))(*dims)
    head = struct.pack("@IPi", len(dims), ctypes.addressof(sizes_32), TYPES[values.dtype.name])
    if len(quantization) == 1:
        rest = struct.pack("@ib", 1, int(quantization[0]))
    else:
        rest = struct.pack("@ifi", 2, quantization[0], int(quantization[1]))
    handle = make(vx.vxCreateTensor2, context, (head + rest).ljust(72, b"\0"), c_size_t(72))
    if is_constant:
        patch = c_size_t(len(dims)), sizes(), sizes(*dims), sizes(*values.strides[::-1])
        assert vx.vxCopyTensorPatch(handle, *patch, values.tobytes(), 0x11002, 0xE001) == 0
        for attribute, value in ((LIFETIME, 0), (HAS_VALUE, 1)):
            vx.vxSetTensorAttribute(handle, attribute, byref(ctypes.c_int(value)), c_size_t(4))
    return handle


def main(op, archive, out):
    operands, context = np.load(archive), make(vx.vxCreateContext)
    graph = make(vx.vxCreateGraph, context)
    tensors = {
        name: tensor(context, operands[name], operands[f"{name}_q"], name in ("weights", "bias"))
        for name in operands
        if not name.endswith("_q")
    }
    x, y = tensors["x"], tensors["y"]
    if op == "conv":
        options = struct.pack("@NNiiiNN", 0, 0, SATURATE, NEAREST_EVEN, FLOOR, 0, 0)
        constants, inputs = (tensors["weights"], tensors["bias"]), [x]
        make(vx.vxConvolutionLayer, graph, x, *constants, options, c_size_t(len(options)), y)
    else:
        inputs = [x, tensors["other"]]
        make(vx.vxTensorAddNode, graph, *inputs, SATURATE, y)
    listed = (c_void_p * len(inputs))(*inputs)
    assert vx.vxIdentifyGraphInputsAndOutputs(graph, len(inputs), listed, 1, byref(y)) == 0
    size = c_size_t()
    assert vx.vxGenerateNBG(graph, None, byref(size)) == 0
    content = ctypes.create_string_buffer(size.value)
    assert vx.vxGenerateNBG(graph, content, byref(size)) == 0
    Path(out).write_bytes(content.raw[: size.value])


if __name__ == "__main__":
    main(*sys.argv[1:])
