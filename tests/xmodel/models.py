"""Small compiled models, with instructions for the stand-in DPU, and their source."""

import math

import numpy as np

from tests.xmodel.writer import Subgraph, Unsigned, encode

FINGERPRINT = 0x101000056010407
INPUT_SHAPE = (1, 8, 6, 3)

# As in native/program.hpp.
_MAGIC, _END, _CONVOLVE, _POOL = 0x54534554, 0, 1, 2
_WEIGHTS, _WORKSPACE, _INPUTS, _OUTPUTS = range(4)


class Compiler(Subgraph):
    """A DPU subgraph, which gives each tensor an address as AMD's compiler does."""

    def __init__(self, name, dpu="DPUCZDX8G_ISA1_B4096"):
        super().__init__(name)
        self._dpu, self._sizes, self._weights, self._code = dpu, [0, 16, 0, 0], b"", []

    def upload(self, x):
        op = self.add(f"{x.name}_upload_{self.name}", "upload", x.shape, x, fix_point=x.fix_point)
        return self._placed(op, _INPUTS)

    def download(self, name, x):
        self._placed(x, _OUTPUTS)
        return self.add(name, "download", x.shape, x, fix_point=x.fix_point)

    def parameter(self, name, values, fix_point):
        op = self._placed(self.constant(name, values, fix_point), _WEIGHTS)
        self._weights = self._weights.ljust(op.tensor["ddr_addr"], b"\xaa") + op.attributes["data"]
        op.attributes["data"] = b""
        return op

    def convolve(self, name, x, layer):
        weights = self.parameter(f"{name}_weights", layer["weights"], layer["fix_points"][0])
        bias = self.parameter(f"{name}_bias", layer["bias"], layer["fix_points"][1])
        shape, fix_point = _convolved(x.shape, layer), layer["fix_points"][2]
        op = self.add(name, "conv2d-fix", shape, x, weights=weights, bias=bias, fix_point=fix_point)
        op.attributes.update(_window(layer), nonlinear="RELU" if layer["relu"] else "NONE")
        unit = x.fix_point + weights.fix_point
        sizes = *weights.shape[1:3], layer["pad"], unit - bias.fix_point, unit - op.fix_point
        self._code.append((_CONVOLVE, x, op, weights, bias, (*sizes, layer["relu"])))
        return self._placed(op, _WORKSPACE)

    def pool(self, name, x):
        window = {"kernel": [2, 2], "stride": [2, 2], "pad": [0] * 4, "type": "MAX"}
        op = self.add(name, "pool-fix", _pooled(x.shape), x, fix_point=x.fix_point, **window)
        self._code.append((_POOL, x, op, x, x, (2, 2, 0, 0, 0, 0)))
        return self._placed(op, _WORKSPACE)

    def finished(self):
        words = [_MAGIC]
        for opcode, *tensors, sizes in self._code:
            places = (op.tensor[key] for op in tensors for key in ("reg_id", "ddr_addr"))
            words += [opcode, *places, *tensors[0].shape[1:], *tensors[1].shape[1:], *sizes]

        def by_register(*values):
            return {f"REG_{number}": value for number, value in enumerate(values)}

        self.attributes = {
            "device": "DPU",
            "dpu_name": self._dpu,
            "dpu_fingerprint": Unsigned(FINGERPRINT),
            "workload": Unsigned(1234),
            "mc_code": np.array([*words, _END], "<i4").tobytes(),
            "reg_id_to_context_type": by_register("CONST", "DATA", "DATA", "DATA"),
            "reg_id_to_context_type_v2": by_register("CONST", "WORKSPACE", *["INTERFACE"] * 2),
            "reg_id_to_hw_segment": by_register("W0", "D0", "D0", "D0"),
            "reg_id_to_size": by_register(*self._sizes),
            "reg_id_to_parameter_value": by_register(self._weights.ljust(self._sizes[0], b"\xaa")),
            "runner": {"run": "libvart-dpu-runner.so"},
        }
        return self

    def _placed(self, op, register):
        op.tensor.update(reg_id=register, ddr_addr=self._sizes[register], location=1)
        self._sizes[register] += -(-math.prod(op.shape) // 16) * 16
        return op


def _window(layer):
    height, width = layer["weights"].shape[1:3]
    return {"kernel": [width, height], "stride": [1, 1], "pad": [layer["pad"]] * 4}


def _convolved(shape, layer):
    filters, *kernel, _ = layer["weights"].shape
    sides = (size + 2 * layer["pad"] - k + 1 for size, k in zip(shape[1:3], kernel, strict=True))
    return (1, *sides, filters)


def _pooled(shape):
    return (1, shape[1] // 2, shape[2] // 2, shape[3])


def _layer(seed, shape, fix_points, pad=0, relu=False):
    random = np.random.RandomState(seed)
    weights, bias = random.randint(-128, 128, shape), random.randint(-128, 128, shape[0])
    return {"weights": weights, "bias": bias, "fix_points": fix_points, "pad": pad, "relu": relu}


def _layers(seed):
    return (
        _layer(seed, (4, 3, 3, 3), (7, 5, 2), pad=1, relu=True),
        _layer(seed + 1, (8, 3, 2, 4), (8, 12, 2)),
    )


def user(*shapes_by_name):
    subgraph = Subgraph("subgraph_user", {"device": "USER"})
    return subgraph, [subgraph.data(name, shape, 4) for name, shape in shapes_by_name]


def network_subgraphs(**compiler):
    first, second = _layers(0)
    inputs, (image,) = user(("image", INPUT_SHAPE))
    dpu = Compiler("subgraph_body", **compiler)
    pooled = dpu.pool("pool", dpu.convolve("first", dpu.upload(image), first))
    dpu.download("features", dpu.convolve("second", pooled, second))
    return inputs, dpu.finished()


def network(**compiler):
    """One DPU subgraph, `subgraph_body`, from int8[1, 8, 6, 3] to int8[1, 2, 2, 8]."""
    return encode(*network_subgraphs(**compiler))


def network_source(seed=0):
    """What `network` was compiled from. Its constants lie off the grid, as trained ones do."""
    graph = Subgraph()
    x = graph.fix("image", graph.data("image_float", INPUT_SHAPE), 4)
    for name, layer in zip(("first", "second"), _layers(seed), strict=True):
        constants = {}
        for key, fix_point in zip(("weights", "bias"), layer["fix_points"], strict=False):
            real = graph.constant(f"{name}_{key}_float", (layer[key] - 0.3) / 2**fix_point)
            constants[key] = graph.fix(f"{name}_{key}", real, fix_point)
        shape = _convolved(x.shape, layer)
        x = graph.add(name, "conv2d", shape, x, **constants, **_window(layer), pad_mode="FLOOR")
        if name == "first":
            x = graph.fix("first_fix", graph.add("relu", "relu", shape, x), layer["fix_points"][2])
            window = {"kernel": [2, 2], "stride": [2, 2], "pad_mode": "VALID"}
            x = graph.add("pool", "maxpool2d", _pooled(shape), x, **window)
    graph.fix("features", x, 2)
    return encode(graph)


def branches():
    """Three DPU subgraphs side by side. That named `subgraph_pair` has two inputs and outputs.

    Neither subgraphs nor tensors are written in the order in which VART has them.
    """
    inputs, (z, a) = user(("z", INPUT_SHAPE), ("a", (1, 4, 4, 4)))
    first, second = _layers(2)
    pair = Compiler("subgraph_pair")
    pair.download("y", pair.convolve("from_a", pair.upload(a), second))
    pair.download("b", pair.convolve("from_z", pair.upload(z), first))
    others = []
    for seed, name in enumerate(("left", "right")):
        dpu = Compiler(f"subgraph_{name}")
        layer = _layer(seed, (2, 1, 1, 3), (7, 7, 4))
        dpu.download(name, dpu.convolve(f"{name}_sum", dpu.upload(z), layer))
        others.append(dpu.finished())
    return encode(others[0], inputs, pair.finished(), others[1])
