"""Which ops take an operand whose sizes change from run to run.

One model must serve all runs, so these are the ops that no format writes with an operand's sizes.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from npuvet.ops.spec import OpSpec, SingleOpSpec, require
from npuvet.tensor import Tensor

_ON_ANY_AXIS = """mean sum reduce_max reduce_min reduce_any reduce_all reduce_prod reduce_l1
    reduce_l2 reduce_sum_square reduce_log_sum reduce_log_sum_exp arg_max arg_min cumsum softmax
    log_softmax l2_norm batch_matmul concatenation pad reshape transpose tile reverse gather split
    slice"""
_WITH_FIXED_CHANNELS = """conv2d depthwise_conv2d grouped_conv2d conv1d fully_connected max_pool2d
    average_pool2d global_average_pool global_max_pool batch_norm instance_norm layer_norm rms_norm
    depth_to_space space_to_depth"""
_LISTED = frozenset(f"{_ON_ANY_AXIS} {_WITH_FIXED_CHANNELS}".split())
_WORDS_THAT_NEED_SIZES = ("flatten", "ceil", "ends", "target", "batch_dims", "negative")


def may_take(kind: type[OpSpec]) -> bool:
    is_listed = kind.name in _LISTED
    is_by_axis = kind.name.endswith("_axis")  # with a scale for each place on it
    return is_listed or (
        issubclass(kind, SingleOpSpec) and kind.kind.elementwise and not is_by_axis
    )


def require_room(
    specs: Sequence[Any], operands: Sequence[Tensor], free: Sequence[Mapping[int, str]]
) -> None:
    """Raises ValueError unless one op of a model can stand for the spec of each run."""
    first, said = specs[0], "it cannot have these free axes"
    require(may_take(type(first)), said)
    for spec in specs:
        require(spec.op == first.op and _pads(spec) == _pads(first), said)
    # A format may have no way to broadcast, and tells that by the sizes in the file.
    broadcasts = [len(set(spec.operand_shapes.values())) > 1 for spec in specs]
    require(broadcasts[0] or not any(broadcasts), said)
    if first.name in _WITH_FIXED_CHANNELS.split():
        require(
            len(operands[0].shape) - 1 not in free[0] and getattr(first, "axis", -1) == -1, said
        )
    if first.name == "fully_connected":  # whose result ONNX would have to reshape
        require(len(operands[0].shape) == 2, said)
    for word in _WORDS_THAT_NEED_SIZES:
        require(getattr(first, word, None) == getattr(type(first), word, None), said)


def _pads(spec: OpSpec) -> list[tuple[int, int]]:
    return [slide.pads for slide in spec.slides]
