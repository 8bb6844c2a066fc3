"""A device that uses every hook of a plug-in, and goes wrong on request."""

import os
import time

FORMATS = ["tflite", "onnx", "nbg"]
THREADS = True
VIA_FLOAT = True


def called(hook, options):
    if "calls" in options:
        with open(options["calls"], "a") as log:
            log.write(f"{hook} {os.getpid()}\n")


def start(options):
    called("start", options)
    if "absent" in options:
        raise OSError("the card is absent")


def versions():
    return {"firmware": "1.2"}


def tflite(content):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.BUILTIN_REF
    runtime = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    runtime.allocate_tensors()

    def run(inputs):
        for port, array in zip(runtime.get_input_details(), inputs):
            runtime.set_tensor(port["index"], array)
        runtime.invoke()
        return [runtime.get_tensor(port["index"]) for port in runtime.get_output_details()]

    return [op["op_name"] for op in runtime._get_ops_details()], run


def onnx(content):
    from onnx.reference import ReferenceEvaluator

    runtime = ReferenceEvaluator(content)
    ops = [node.op_type for node in runtime.rt_nodes_]
    return ops, lambda inputs: runtime.run(None, dict(zip(runtime.input_names, inputs)))


def nbg(content):
    return ["graph"], lambda inputs: inputs


class Model:
    """The options `refuse`, `cpu`, `wrong`, `raise` and `crash` each name an op."""

    def __init__(self, content, options):
        called("load", options)
        read = {"tflite": tflite, "onnx": onnx, "nbg": nbg}[options.get("format", "tflite")]
        self.ops, self.infer = read(content)
        self.options, self.runs = options, 0
        if self.has("refuse"):
            raise NotImplementedError("the card has no such op")

    def has(self, option):
        return self.options.get(option) in self.ops

    def run(self, inputs):
        called("run", self.options)
        self.runs += 1
        if self.has("raise"):
            raise RuntimeError("the bus is stuck")
        if self.has("crash"):
            os._exit(9)
        if os.environ.get("STALL") in self.ops:
            open("stalled", "w").close()
            time.sleep(600)
        outputs = self.infer(inputs)
        if self.has("wrong") or self.runs == int(self.options.get("slip", 0)):
            outputs[0].flat[-1] ^= 64
        return outputs

    def placement(self):
        on_cpu = [op for op in self.ops if op == self.options.get("cpu")]
        return [op for op in self.ops if op not in on_cpu], on_cpu

    def counters(self):
        return {"device_ms": 1.25}

    def close(self):
        called("close", self.options)
