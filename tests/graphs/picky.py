"""A plug-in target on ONNX Runtime that refuses whatever holds an item of its option `refuses`.

That is a list, joined by +, of kinds of nodes, flags that are set, and pairs such as Tanh-Relu.
"""

import os

import onnx

FORMATS = ["onnx"]


class Model:
    def __init__(self, content, options):
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        nodes = onnx.load_from_string(content).graph.node
        kinds = {name: node.op_type for node in nodes for name in node.output}
        held = {f"{kinds.get(x)}-{node.op_type}" for node in nodes for x in node.input}
        held |= {*kinds.values(), *(x.name for node in nodes for x in node.attribute if x.i)}
        if held & set(options["refuses"].split("+")):
            raise NotImplementedError("not on this device")
        try:
            self._session = onnxruntime.InferenceSession(content)
        except Exception as error:
            raise NotImplementedError(str(error)) from None

    def run(self, inputs):
        names = [x.name for x in self._session.get_inputs()]
        return self._session.run(None, dict(zip(names, inputs, strict=True)))
