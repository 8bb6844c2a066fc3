"""TFLite files that are put together by hand, with several subgraphs or signatures."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import Builder


class File:
    def __init__(self):
        self.model = schema.ModelT(
            version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()], signatureDefs=[]
        )

    def subgraph(self):
        return Subgraph(self.model)

    def save(self, path):
        builder = Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        path.write_bytes(builder.Output())
        return path


class Subgraph:
    """A tensor is its number."""

    def __init__(self, model):
        self.model, self.number = model, len(model.subgraphs)
        self.table = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        model.subgraphs.append(self.table)

    def tensor(self, shape, type="float32", **fields):
        name = f"g{self.number}t{len(self.table.tensors)}"
        code = getattr(schema.TensorType, type.upper())
        self.table.tensors.append(schema.TensorT(name=name, shape=shape, type=code, **fields))
        return len(self.table.tensors) - 1

    def input(self, shape, type="float32", **fields):
        self.table.inputs.append(self.tensor(shape, type, **fields))
        return self.table.inputs[-1]

    def constant(self, values, shape=None, type=None, **fields):
        self.model.buffers.append(schema.BufferT(data=values.reshape(-1).view(np.uint8)))
        shape, type = shape or list(values.shape), type or values.dtype.name
        return self.tensor(shape, type, buffer=len(self.model.buffers) - 1, **fields)

    def op(self, kind, inputs, shape=None, type="float32", options=None):
        """Its one output, if it is given a shape."""
        code = getattr(schema.BuiltinOperator, kind)
        self.model.operatorCodes.append(
            schema.OperatorCodeT(builtinCode=code, deprecatedBuiltinCode=min(code, 127))
        )
        outputs = [] if shape is None else [self.tensor(shape, type)]
        operator = schema.OperatorT(len(self.model.operatorCodes) - 1, inputs, outputs)
        if options:
            operator.builtinOptions = options
            name = options.__class__.__name__.removesuffix("T")
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, name)
        self.table.operators.append(operator)
        return outputs[0] if outputs else None

    def gives(self, *outputs):
        self.table.outputs = list(outputs)
        return self

    def sign(self, key):
        """A signature lists its tensors by name, which need not be in the subgraph's order."""

        def named(numbers, role):
            places = enumerate(reversed(numbers))
            return [schema.TensorMapT(f"{role}{place}", number) for place, number in places]

        inputs, outputs = named(self.table.inputs, "in"), named(self.table.outputs, "out")
        self.model.signatureDefs.append(schema.SignatureDefT(inputs, outputs, key, self.number))
