"""What graphs may be made of, and which ops and types count most."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from npuvet.formats.format import Format
from npuvet.ops.spec import OpSpec
from npuvet.suites.graphs.spec import OPS
from npuvet.tensor import DType

FEWEST_OPS, MOST_OPS = 2, 60

# A graph keeps mostly to one of these, so that ops which a pass rewrites together do meet.
_LAYERS = """conv2d conv2d depthwise_conv2d fully_connected batch_matmul add add mul sub relu relu6
    logistic tanh hard_swish softmax max_pool2d average_pool2d mean pad concatenation split reshape
    transpose slice transposed_conv2d resize_nearest resize_bilinear batch_norm layer_norm gelu
    leaky_relu prelu quantize dequantize gemm"""
_MOVES = """transpose transpose transpose reshape reshape slice slice strided_slice squeeze
    unsqueeze flatten expand tile pad split concatenation gather reverse unpack pack identity
    depth_to_space space_to_depth mean sum reduce_max softmax add relu"""
_CLAMPS_AND_CASTS = """cast cast cast clip clip relu relu6 relu1 maximum minimum quantize dequantize
    abs neg floor round add mul"""
_BROADCASTS = """add add sub mul mul div maximum minimum squared_difference where less greater equal
    logical_not logical_and pow neg sqrt exp reciprocal mean sum reduce_max expand"""
THEMES = [
    tuple(x.split()) for x in (_LAYERS, _LAYERS, _MOVES, _MOVES, _CLAMPS_AND_CASTS, _BROADCASTS)
]
_COMMON = dict.fromkeys(op for theme in THEMES for op in theme)
TYPE_WEIGHTS = {DType.FLOAT32: 16, DType.INT8: 8, DType.UINT8: 4, DType.FLOAT16: 3, DType.INT32: 2}


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What graphs may be made of."""

    format: Format
    ops: Collection[str] = ()
    types: Collection[DType] = ()
    """With none of these two, any will do."""
    size: tuple[int, int] = (FEWEST_OPS, MOST_OPS)
    free_axes: bool = True
    """Whether the target can run one model at several shapes."""

    @property
    def wanted(self) -> list[tuple[str, DType]]:
        """Each op in each type, and first those that most networks have."""

        def weight(op: str, dtype: DType) -> int:
            return TYPE_WEIGHTS.get(dtype, 1) * (1 + 3 * (op in _COMMON))

        every = [
            (op, dtype)
            for op, kind in OPS.items()
            if (not self.ops or op in self.ops) and not self._lacks(kind)
            for dtype in kind.types
            if not self.types or dtype in self.types
        ]
        return sorted(every, key=lambda each: -weight(*each))

    def _lacks(self, kind: type[OpSpec]) -> bool:
        op = getattr(kind, "kind", None)
        return bool(op and self.format.lack(op))
