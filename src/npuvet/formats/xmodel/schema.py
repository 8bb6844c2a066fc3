"""The protobuf messages of an .xmodel, as far as npuvet reads them."""

from __future__ import annotations

import functools
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from npuvet.formats.network import MalformedError

# Each field's number and type, with * if it repeats. Text is declared as bytes, so that a name
# that is not UTF-8 does not make the whole file unreadable. A map is its repeated entries.
_MESSAGES = {
    "Graph": {"ops": (5, "*Op"), "root": (10, "Subgraph"), "attributes": (11, "*Attribute")},
    "Op": {
        "name": (1, "bytes"),
        "kind": (2, "bytes"),
        "attributes": (3, "*Attribute"),
        "arguments": (4, "*Argument"),
        "tensor": (5, "Tensor"),
    },
    "Argument": {"name": (1, "bytes"), "ops": (2, "*bytes")},
    "Tensor": {
        "name": (1, "bytes"),
        "shape": (2, "*uint32"),
        "type": (5, "int32"),
        "bits": (6, "int32"),
        "attributes": (10, "*Attribute"),
    },
    "Subgraph": {
        "name": (1, "bytes"),
        "ops": (3, "*bytes"),
        "attributes": (5, "*Attribute"),
        "children": (10, "*Subgraph"),
    },
    "Attribute": {"key": (1, "bytes"), "value": (2, "Value")},
    "Value": {
        "bool": (4, "bool"),
        "int32": (5, "int32"),
        "uint32": (6, "uint32"),
        "int64": (7, "int64"),
        "uint64": (8, "uint64"),
        "float": (9, "float"),
        "double": (10, "double"),
        "text": (11, "bytes"),
        "bytes": (12, "Bytes"),
        "integers": (14, "Integers"),
        "floats": (18, "Floats"),
        "texts_by_name": (26, "TextsByName"),
        "bytes_by_name": (27, "BytesByName"),
    },
    "Bytes": {"value": (1, "bytes")},
    "Integers": {"value": (1, "*int32")},
    "Floats": {"value": (1, "*float")},
    "TextsByName": {"value": (1, "*NamedText")},
    "NamedText": {"key": (1, "bytes"), "value": (2, "bytes")},
    "BytesByName": {"value": (1, "*NamedBytes")},
    "NamedBytes": {"key": (1, "bytes"), "value": (2, "Bytes")},
}


@functools.cache
def _graph_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="xmodel.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, (number, declared) in fields.items():
            field, kind = message.field.add(name=field_name, number=number), declared.lstrip("*")
            field.label = field.LABEL_OPTIONAL if kind == declared else field.LABEL_REPEATED
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
            if name == "Value":
                field.oneof_index = 0
        if name == "Value":
            message.oneof_decl.add(name="kind")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Graph"))


def parse(content: bytes) -> Any:
    try:
        return _graph_class().FromString(content)
    except (DecodeError, RecursionError):
        raise MalformedError("it is cut short or damaged, or is not an .xmodel") from None


def text(stored: bytes) -> str:
    return stored.decode(errors="replace")
