"""Float ONNX models as ONNX Runtime's quantizer makes them, with quantized inputs and outputs."""

import onnx
from onnxruntime import quantization


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, name, arrays):
        self._feeds = ({name: array} for array in arrays)

    def get_next(self):
        return next(self._feeds, None)


def quantized(source, out, calibration, *, dtype="uint8", per_channel=False):
    """`source` has one input and one output. Only uint8 is affine."""
    kinds = {"uint8": "QUInt8", "int8": "QInt8", "int16": "QInt16"}
    kind = quantization.QuantType[kinds[dtype]]
    quantization.quantize_static(
        source,
        out,
        Calibration(onnx.load(source).graph.input[0].name, calibration),
        activation_type=kind,
        weight_type=kind,
        per_channel=per_channel,
        extra_options={"ActivationSymmetric": dtype != "uint8"},
    )
    model = onnx.load(out)
    (entry,), (exit,), nodes = model.graph.input, model.graph.output, model.graph.node
    first = next(node for node in nodes if entry.name in node.input)
    last = next(node for node in nodes if exit.name in node.output)
    entry.name, exit.name = first.output[0], last.input[0]
    entry.type.tensor_type.elem_type = exit.type.tensor_type.elem_type = kind.tensor_type
    nodes.remove(first)
    nodes.remove(last)
    del model.graph.value_info[:]
    onnx.save(model, out)
    return out
