"""LiteRT's reference kernels, as a target in a file of its own."""

import ai_edge_litert
from ai_edge_litert.interpreter import Interpreter, OpResolverType

FORMATS = ["tflite"]


def versions():
    return {"litert": ai_edge_litert.__version__}


class Model:
    def __init__(self, content, options):
        kernels = OpResolverType.BUILTIN_REF
        try:
            self.runtime = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
            self.runtime.allocate_tensors()
        except (RuntimeError, ValueError) as error:
            raise NotImplementedError(error) from None

    def run(self, inputs):
        for port, array in zip(self.runtime.get_input_details(), inputs, strict=True):
            self.runtime.set_tensor(port["index"], array)
        self.runtime.invoke()
        return [self.runtime.get_tensor(x["index"]) for x in self.runtime.get_output_details()]
