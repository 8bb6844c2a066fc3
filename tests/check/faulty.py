"""Small ONNX models as text, and faults that a real runtime can be given in one kind of node."""

import re
from dataclasses import dataclass, replace
from string import Template

import numpy as np
import onnx

import npuvet
from npuvet import Criteria, Inputs, Stress
from tests import networks

HEADING = '<ir_version: 10, opset_import: ["" : %d, "com.microsoft" : 1]>\ngraph '


def written(path, text, opset=17, **weights):
    """Each of `weights` is an array, or the shape of one that is drawn."""
    arrays = {name: x for name, x in weights.items() if isinstance(x, np.ndarray)}
    shapes = {name: x for name, x in weights.items() if name not in arrays}
    model = onnx.load(networks.onnx_model(path, HEADING % opset + text, **shapes))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in arrays.items())
    onnx.save(model, path)
    return path


def checked(path, target=None, *, given=(), count=3, ops=(), out=None, **criteria):
    """`given` is one input's arrays."""
    inputs = Inputs(count=count)
    if given:
        np.savez(path.with_suffix(".npz"), *given)
        inputs = Inputs(files=[path.with_suffix(".npz")])
    check = npuvet.check_models(
        [path], inputs, Criteria(**criteria), target=target, ops=ops, out=out
    )
    return check.models[0]


def soaked(path, **criteria):
    return npuvet.soak_models([path], None, Criteria(**criteria), Stress(runs=20, workers=1))


def said(check):
    """Its results, but for how long they took and where."""
    return [replace(x, seconds=0, board="", log="") for each in check.models for x in each.results]


def told(result):
    """All that is said of a model."""
    return "\n".join(f"{x.case}: {x.verdict}: {x.diagnosis}" for x in result.results)


@dataclass(frozen=True)
class Wrong:
    """Nodes of one kind, in branches and functions too, give something else."""

    kind: str
    nodes: str
    """They make `$y`, from the operands `$a`, `$b` and `$c` or the `$right` result. `$t` and `$u`
    are spare names, and `#2` is a float."""
    fused: bool = False
    """Whether only in a model of several ops."""
    after: str = ""
    """Or only where an op of this kind makes its first operand, for no other use outside."""

    def __call__(self, content):
        model = onnx.load_from_string(content)
        if not self.fused or sum(x.op_type != "Constant" for x in model.graph.node) > 1:
            for graph in (model.graph, *model.functions):
                self._rewrite(graph)
        return model.SerializeToString()

    def _rewrite(self, graph):
        shown = {getattr(x, "name", x) for x in graph.output}
        fed = {x.output[0] for x in graph.node if x.op_type == self.after} - shown
        nodes = []
        for node in graph.node:
            for attribute in filter(lambda x: x.HasField("g"), node.attribute):
                self._rewrite(attribute.g)
            is_hit = node.op_type == self.kind and (not self.after or node.input[0] in fed)
            nodes += self._in_place_of(node) if is_hit else [node]
        del graph.node[:]
        graph.node.extend(nodes)

    def _in_place_of(self, node):
        result = node.output[0]
        numbers = list(dict.fromkeys(re.findall(r"#([-\d.e]+)", self.nodes)))
        text = re.sub(r"#([-\d.e]+)", lambda x: f"{result}_{numbers.index(x[1])}", self.nodes)
        for place, number in enumerate(numbers):
            text = f"{result}_{place} = Constant<value = float {{{number}}}>() {text}"
        names = {x: f"{result}_{x}" for x in ("right", "t", "u")}
        text = Template(text).substitute(
            names, y=result, **dict(zip("abc", node.input, strict=False))
        )
        node.output[0] = names["right"]
        others = onnx.parser.parse_graph(f"g () => () {{ {text} }}").node
        return [node] * ("$right" in self.nodes) + list(others)


def negated(kind, **when):
    return Wrong(kind, "$y = Neg($right)", **when)
