"""Which versions of ONNX's ops the importer knows."""

from typing import Any

from npuvet.formats.onnx import nodes
from npuvet.formats.onnx.library import definitions

# The rows in `ops/` follow each version of their ops up to this opset. Raise it only after reading
# what each of those ops has gained since.
NEWEST_KNOWN = 29


def is_known(node: Any, opset: int) -> bool:
    """Whether a node means at this opset what it did at the newest one that is known."""
    if opset <= NEWEST_KNOWN or not nodes.is_own(node):
        return True
    if opset > definitions.schema_version_map()[""][1] or not definitions.has_schema(node.op_type):
        return False
    return bool(definitions.get_schema(node.op_type, opset, "").since_version <= NEWEST_KNOWN)
