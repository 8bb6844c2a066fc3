"""TFLite's tensor types."""

from ai_edge_litert import schema_py_generated as schema

from npuvet.tensor import DType

_SCHEMA = {name: code for name, code in vars(schema.TensorType).items() if name.isupper()}
# An older LiteRT lacks the newest types.
CODES = {dtype: _SCHEMA[dtype.name] for dtype in DType if dtype.name in _SCHEMA}
# The schema's name for a type, in small letters, is NumPy's.
NAMES = {code: name.lower() for name, code in _SCHEMA.items()}
