"""A plug-in target that rewrites each ONNX model as a compiler with faults would, and then runs it
on unoptimized ONNX Runtime. The option `faults` names them, joined by +, or is `all`.
"""

import functools
import os
import runpy
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

FORMATS = ["onnx"]
FREE_AXES = True


class Program:
    """An ONNX graph, with the means to look for a pattern and to rewrite it."""

    def __init__(self, content):
        self.model = onnx.shape_inference.infer_shapes(onnx.load_from_string(content))
        graph = self.graph = self.model.graph
        self.nodes, self.outputs = list(graph.node), [x.name for x in graph.output]
        self.makers = {name: node for node in self.nodes for name in node.output}
        self.readers = defaultdict(list)
        for node in self.nodes:
            for name in dict.fromkeys(node.input):
                self.readers[name].append(node)
        self._constants = {x.name: x for x in graph.initializer}
        self._forms = {x.name: x.type for x in (*graph.input, *graph.value_info, *graph.output)}
        self._added = defaultdict(list)
        self.hooks = []

    def chains(self, *kinds):
        """Runs of nodes, each of which reads the one before it. A kind may be a tuple of them."""
        chains = [[]]
        for kind in kinds:
            names = (kind,) if isinstance(kind, str) else kind
            chains = [
                [*chain, node]
                for chain in chains
                for node in (self.readers[chain[-1].output[0]] if chain else self.nodes)
                if node.op_type in names
            ]
        return chains

    def constant(self, name):
        return numpy_helper.to_array(self._constants[name]) if name in self._constants else None

    def other(self, node, before):
        return node.input[1] if node.input[0] == before.output[0] else node.input[0]

    def shape(self, name):
        dims = self._forms[name].tensor_type.shape.dim if name in self._forms else None
        return dims and tuple(x.dim_value or x.dim_param or None for x in dims)

    def type(self, name):
        return self._forms[name].tensor_type.elem_type if name in self._forms else None

    def are_alike(self, a, b):
        is_known = self.shape(a) and None not in self.shape(a)
        return is_known and (self.shape(a), self.type(a)) == (self.shape(b), self.type(b))

    def new(self, values):
        name = f"planted{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
        self._constants[name] = self.graph.initializer[-1]
        return name

    def before(self, node, kind, *inputs, **attributes):
        name = f"planted_result{sum(map(len, self._added.values()))}"
        self._added[id(node)].append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def become(self, node, kind, *inputs, **attributes):
        node.CopyFrom(helper.make_node(kind, inputs, node.output, **attributes))

    def content(self):
        nodes = [each for node in self.nodes for each in (*self._added[id(node)], node)]
        graph = helper.make_graph(
            nodes, "planted", self.graph.input, self.graph.output, self.graph.initializer
        )
        versions = {"opset_imports": self.model.opset_import, "ir_version": self.model.ir_version}
        return helper.make_model(graph, **versions).SerializeToString()


def faults_in(file):
    return {each.__name__: each for each in runpy.run_path(str(file))["FAULTS"]}


@functools.cache
def every_fault(folder=None):
    folder = folder or Path(__file__).parent
    return faults_in(Path(folder, "faults.py")) | faults_in(Path(folder, "more_faults.py"))


def target(faults):
    """A plug-in is run from its text, and so must be told where it lies."""
    return f"{__file__}:folder={Path(__file__).parent},faults={faults}"


def acting_in(content, names):
    """Those of these faults that find their structure in this model."""
    program, faults = Program(content), every_fault()
    found = []
    for name in names:
        if list(faults[name](program)):
            found.append(name)
            program = Program(content)
    return found


class Model:
    def __init__(self, content, options):
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        def session(model):
            settings = onnxruntime.SessionOptions()
            settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            settings.intra_op_num_threads, settings.log_severity_level = 1, 4
            return onnxruntime.InferenceSession(model, settings)

        names = options.get("faults", "").split("+")
        program, self._earlier = Program(content), []
        faults = every_fault(options["folder"])
        plants = faults.values() if names == ["all"] else [faults[x] for x in names if x]
        # Only the first that finds a place acts, so that no two undo each other.
        is_changed = any(list(plant(program)) for plant in plants)
        self._hooks = program.hooks
        try:
            self._session = session(program.content() if is_changed else content)
        except Exception as error:
            raise NotImplementedError(str(error)) from None

    def run(self, inputs):
        names = [x.name for x in self._session.get_inputs()]
        try:
            outputs = self._session.run(None, dict(zip(names, inputs, strict=True)))
        except Exception as error:  # which is no fault that was planted
            raise NotImplementedError(str(error)) from None
        for hook in self._hooks:
            hook(self._earlier, outputs)
        self._earlier.append(outputs)
        return outputs
