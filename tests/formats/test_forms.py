"""Each value that a format allows for an attribute is in `quick`, or is listed with a reason."""

import contextlib
import functools
import re
from collections import defaultdict
from fnmatch import fnmatchcase

import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

from npuvet import formats
from npuvet.formats.model import InexpressibleError
from npuvet.formats.onnx.ops import BY_NAME as ONNX_ROWS
from npuvet.formats.tflite.ops import BY_NAME as TFLITE_ROWS
from npuvet.suites.recipe import OLDEST_OPSET
from tests.formats.forms_left_out import LEFT_OUT
from tests.suites.listed import quick

pytestmark = pytest.mark.full

OTHER = "another value"  # than its default, for a number or a list that may be anything
TFLITE_ENUMS = {
    "padding": schema.Padding,
    "fusedActivationFunction": schema.ActivationFunctionType,
    "mode": schema.MirrorPadMode,
    "weightsFormat": schema.FullyConnectedOptionsWeightsFormat,
}


@functools.cache
def names_in(enum):
    return {value: name for name, value in vars(enum).items() if name.isupper()}


def onnx_schemas():
    """Of each operator that npuvet knows, in each opset that it writes."""
    for name in ONNX_ROWS:
        for opset in range(OLDEST_OPSET, onnx.defs.onnx_opset_version() + 1):
            if onnx.defs.has(name, opset):
                yield onnx.defs.get_schema(name, opset)


def onnx_forms():
    """A schema names the values of a string only in its text: in quotes, or in capitals."""
    for each in onnx_schemas():
        yield each.name
        for slot in (*each.inputs, *each.outputs):
            yield f"{each.name} {slot.name}" if slot.option.name == "Optional" else each.name
        for name, attribute in each.attributes.items():
            yield f"{each.name} {name}={OTHER}"
            if attribute.type.name == "STRING":
                words = re.findall(r"""[`'"](\w+)[`'"]|\b([A-Z_]{4,})\b""", attribute.description)
                named = {*map("".join, words), attribute.default_value.s.decode()}
                yield from (f"{each.name} {name}={x}" for x in named - {"", name, *each.attributes})


def written_in_onnx(content):
    model = onnx.load_from_string(content)
    for node in (
        node for node in model.graph.node if not node.domain and onnx.defs.has(node.op_type)
    ):
        own = onnx.defs.get_schema(node.op_type, model.opset_import[0].version)
        yield own.name
        for slots, names in ((own.inputs, node.input), (own.outputs, node.output)):
            yield from (
                f"{own.name} {x.name}" for x, name in zip(slots, names, strict=False) if name
            )
        given = {x.name: onnx.helper.get_attribute_value(x) for x in node.attribute}
        for name, attribute in own.attributes.items():
            usual = attribute.default_value
            usual = onnx.helper.get_attribute_value(usual) if usual.name else None
            if isinstance(value := given.get(name, usual), bytes):
                yield f"{own.name} {name}={value.decode()}"
            if value != usual:
                yield f"{own.name} {name}={OTHER}"


def tflite_forms():
    for name, row in TFLITE_ROWS.items():
        yield name
        table = getattr(schema, f"{row.options}OptionsT")() if row.options else None
        for field, usual in vars(table).items() if table else ():
            values = [False, True] if isinstance(usual, bool) else [OTHER]
            values = names_in(TFLITE_ENUMS[field]).values() if field in TFLITE_ENUMS else values
            yield from (f"{name} {field}={value}" for value in values)


def written_in_tflite(content):
    model = schema.ModelT.InitFromPackedBuf(content)
    for operator in model.subgraphs[0].operators:
        code = model.operatorCodes[operator.opcodeIndex].builtinCode
        yield (name := names_in(schema.BuiltinOperator)[code])
        table = operator.builtinOptions or operator.builtinOptions2
        for field, value in vars(table).items() if table else ():
            usual = getattr(type(table)(), field)
            if field in TFLITE_ENUMS:
                yield f"{name} {field}={names_in(TFLITE_ENUMS[field])[value]}"
            elif isinstance(usual, bool):
                yield f"{name} {field}={bool(value)}"
            elif value is not None and (usual is None or value != usual):
                yield f"{name} {field}={OTHER}"


FORMATS = {"onnx": (onnx_forms, written_in_onnx), "tflite": (tflite_forms, written_in_tflite)}


@pytest.fixture(scope="module")
def drawn():
    found = defaultdict(set)
    for case in (
        case for case in quick() if case.spec.work < (1 << 20 if "3d" in case.op else 1 << 13)
    ):
        graph = case.build().graph
        for name, (_, written) in FORMATS.items():
            with contextlib.suppress(InexpressibleError):
                found[name].update(written(formats.write(graph, name).content))
    return found


@pytest.mark.parametrize("name", FORMATS)
def test_each_form_is_drawn_or_left_out_for_a_reason(drawn, name):
    missing = set(FORMATS[name][0]()) - drawn[name]
    patterns = [x.strip() for listed in LEFT_OUT[name].values() for x in listed.split(",")]
    assert sorted(x for x in missing if not any(fnmatchcase(x, each) for each in patterns)) == []
    assert [each for each in patterns if not any(fnmatchcase(x, each) for x in missing)] == []
