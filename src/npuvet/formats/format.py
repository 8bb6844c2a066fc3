"""All that the rest of npuvet knows of a model format."""

import functools
import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType

from npuvet.device.extras import how_to_add
from npuvet.errors import NpuvetError
from npuvet.formats.content import Content
from npuvet.formats.model import InexpressibleError, Model, member_prefix
from npuvet.graph import Graph, Op
from npuvet.precision import Precision
from npuvet.tensor import Array, Shape

_module = functools.cache(importlib.import_module)  # the reference asks for each op and input


@dataclass(frozen=True, kw_only=True)
class Format:
    """Its package has a `reader` if it has suffixes, and a `writer` if it has a suite."""

    name: str  # that of its package, and what a target lists among its formats
    title: str = ""  # goes before "model", as in "an ONNX"
    target: str  # the one that runs it unless the user names another
    suffixes: tuple[str, ...] = ()
    marks: tuple[tuple[int, bytes], ...] = ()  # an offset, and bytes there that tell a file is one
    extra: str = ""  # the extra of npuvet that installs its library
    suite: str = ""  # the default one, if cases can be written in it
    # In order of trust, for ops with no exact reference. With none, a model is run only whole.
    reference_runtimes: tuple[str, ...] = ()
    via_float: bool = False  # whether it defines quantized ops by computing in floats
    saturates: bool = False  # whether its reference kernels clamp an infinity to the largest number
    has_open_sizes: bool = False  # whether a free axis has no size in the file
    maps_weights: bool = False  # whether its reader takes a file's path, and not its bytes
    has_opsets: bool = False
    has_channels_first: bool = False  # whether its ops on images need another layout than the rest
    takes_plugins: bool = False
    is_source_code: bool = False  # whether a model is a folder that the host builds
    is_kernels: bool = False  # whether a model is launches, which a user's kernel spec may give

    @property
    def is_compiled(self) -> bool:
        return not self.reference_runtimes

    def write(self, graph: Graph, precision: Precision = Precision.FP32) -> Model:
        """Raises InexpressibleError if it has no way to say this graph.

        Only kernels are written for a precision. A runtime chooses its own.
        """
        model: Model = self.module("writer").write(graph, *[precision] * self.is_kernels)
        return model

    def pack(self, members: Sequence[tuple[Graph, Model]]) -> Model:
        """One model of several independent ones. Raises InexpressibleError."""
        if self.is_compiled or any(model.is_stateful for _, model in members):
            raise InexpressibleError("only TFLite and ONNX models with no state can be packed")
        models, packing = [model for _, model in members], self.module("packing")
        if len(set(map(packing.family, models))) > 1:
            raise InexpressibleError("its cases are of different opsets")
        constants, moved_inputs, moved_outputs = dict[str, Array](), list[int](), list[int]()
        inputs = outputs = 0
        for number, (graph, model) in enumerate(members):
            constants |= {member_prefix(number) + name: x for name, x in model.constants.items()}
            moved_inputs += (inputs + place for place in model.moved_inputs)
            moved_outputs += (outputs + place for place in model.moved_outputs)
            inputs, outputs = inputs + len(graph.inputs), outputs + len(graph.outputs)
        content = packing.packed(models, [len(graph.inputs) for graph, _ in members])
        return Model(content, constants, False, moved_inputs, moved_outputs)

    def with_sizes(self, content: Content, shapes: Sequence[Shape]) -> Content:
        """A model whose inputs have just these shapes, and no free axes."""
        sized: Content = self.module("sizes").written(content, shapes)
        return sized

    def opset_for(self, graph: Graph) -> int:
        """The one that it would be written in, or 0 if that is the usual one, or there are none.

        Raises InexpressibleError as `write` does, which takes longer.
        """
        opset: int = self.module("writer").opset_for(graph)
        return opset

    def lack(self, kind: type[Op]) -> str | None:
        """Why it cannot have this op in any form. That spares the building of its cases."""
        if self.is_compiled or kind in self.module("ops").BY_KIND:
            return None
        return f"{self.title.split()[-1]} has no such op"

    def adds_transposes(self, graph: Graph) -> bool:
        return self.has_channels_first and self.module("layout").has_transposes(graph)

    def module(self, name: str) -> ModuleType:
        """Of its package, loaded only now since its library may be an extra."""
        try:
            return _module(f"npuvet.formats.{self.name}.{name}")
        except ModuleNotFoundError as error:
            cure = how_to_add(self.extra) if self.extra else "Install npuvet again"
            raise NpuvetError(
                f"{self.name} models need the package {error.name}. {cure}."
            ) from None

    def __str__(self) -> str:
        return self.name
