"""Holds the expected outputs of one of ONNX's node tests to npuvet's own bounds."""

import numpy as np
import onnx

from npuvet import NpuvetError
from npuvet.formats.importing import UnimportableError
from npuvet.formats.reading import read
from npuvet.formats.steps import Plan
from npuvet.judge import compare
from npuvet.precision import Arithmetic
from npuvet.reference import exact
from npuvet.reference.answer import ReferenceOptions
from npuvet.reference.reference_pass import ReferencePass

OPTIONS = ReferenceOptions(arithmetic=Arithmetic(via_float=True), bounded=True)


def _array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if not isinstance(value, np.ndarray | np.generic):
        raise UnimportableError
    return np.asarray(value)


def disagreement(model, data_sets, path):
    """Empty if they agree, and None if some op has no exact reference."""
    onnx.save(model, path)
    try:
        plan = Plan(read(path))
        return next(filter(None, (_of_one_set(plan, *each) for each in data_sets)), "")
    except (UnimportableError, NpuvetError):
        return None


def _of_one_set(plan, inputs, outputs):
    network = plan.network
    values = {edge: [[_array(x)]] for edge, x in zip(network.inputs, inputs, strict=True)}
    wanted = {edge: _array(x) for edge, x in zip(network.outputs, outputs, strict=True)}
    constant = ReferencePass(plan, [], OPTIONS, None).constant
    for step in plan.steps:
        with np.errstate(all="ignore"):
            answer = exact.answer(
                network, step, {edge: values[edge] for edge in step.inputs}, constant, 1, OPTIONS
            )
        if not answer.expected:
            raise UnimportableError
        values.update(answer.results)
        for edge, bounds, value in zip(step.outputs, *answer.expected, *answer.exact, strict=True):
            if edge in wanted:
                given = [[wanted.pop(edge)]]
                if problem := compare.wrong_form(given, [[bounds]]):
                    return problem
                if found := compare.wrong_values(given, [[bounds]], 0, lambda _, x=value: [x]):
                    return compare.describe(found)
    if wanted:
        raise UnimportableError
    return ""
