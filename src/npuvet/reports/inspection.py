"""What `inspect` says of a model, and its text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from npuvet.device.compiler import PlacedOp
from npuvet.formats import FORMATS
from npuvet.tensor import Shape

_ESTIMATES = (
    ("cycles", "{:,.0f} cycles"),
    ("estimated_ms", "{:.3g} ms"),
    ("sram_bytes", "{:,.0f} bytes of SRAM"),
)


@dataclass(frozen=True, kw_only=True)
class TensorInfo:
    name: str
    shape: tuple[int | None, ...] | None
    """In NumPy's order. A size, or the whole shape, that the file leaves open is None."""
    dtype: str
    scale: float | Sequence[float] | None
    zero_point: int | Sequence[int] | None
    free_axes: Mapping[int, str]
    """The axes that may take another size, each with its name if it has one."""


@dataclass(frozen=True, kw_only=True)
class SignatureInfo:
    name: str
    inputs: Sequence[TensorInfo] = ()
    outputs: Sequence[TensorInfo] = ()
    ops: Mapping[str, int] = field(default_factory=dict)
    is_first: bool = False
    """Whether it is the graph that every command runs. `check` runs the others too."""
    problem: str = ""
    """Why it cannot be run by itself."""


@dataclass(frozen=True, kw_only=True)
class Delegation:
    """How many ops of each kind a target takes and leaves, as far as its runtime tells."""

    target: str
    delegated: Mapping[str, int]
    fallen_back: Mapping[str, int]
    ending: str
    """Of loading it: done, refused, error, crash or timeout."""
    message: str
    ops: Sequence[PlacedOp] = ()
    """Each op's own place, where a compiler tells it."""
    estimates: Mapping[str, float] = field(default_factory=dict)
    """The compiler's, such as `cycles`."""
    compile_seconds: float | None = None


@dataclass(frozen=True, kw_only=True)
class Inspection:
    path: str
    format: str
    inputs: Sequence[TensorInfo]
    outputs: Sequence[TensorInfo]
    ops: Mapping[str, int]
    macs: int | None
    parameter_bytes: int | None
    peak_activation_bytes: int | None
    """These three are None only where a compiled model does not tell."""
    counted_for: Sequence[Shape | None]
    """The inputs' shapes for which the MACs and the activations were counted."""
    uncounted_ops: int
    """The ops that those two leave out, since their sizes show only in a run."""
    delegation: Delegation | None = None
    signatures: Sequence[SignatureInfo] = ()
    """The ways in which the file can be called. The fields above are those of its first graph."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """What else a compiled model tells: its chip, its parts and the like."""
    rows: Sequence[tuple[str, str]] = ()
    """The same as headings and lines."""


def record(inspection: Inspection) -> dict[str, Any]:
    whole = asdict(inspection)
    del whole["rows"]
    return {**whole.pop("facts"), **whole}


def lines(inspection: Inspection) -> Iterator[str]:
    count = sum(inspection.ops.values())
    tells_ops = bool(count or not inspection.rows)  # a compiled model may not
    counted = f", {count:,} op{'s' * (count != 1)}" * tells_ops
    yield f"{inspection.path}: {inspection.format}{counted}"
    for role, tensors in (("input", inspection.inputs), ("output", inspection.outputs)):
        yield from (f"{role:<12}{_tensor(tensor)}" for tensor in tensors)
    at_least = "at least " * bool(inspection.uncounted_ops)
    if tells_ops:
        yield f"ops         {_counted(inspection.ops)}"
    if inspection.macs is not None:
        yield f"MACs        {at_least}{inspection.macs:,}"
    if inspection.parameter_bytes is not None:
        yield f"parameters  {inspection.parameter_bytes:,} bytes"
    if inspection.peak_activation_bytes is not None:
        yield f"activations {at_least}{inspection.peak_activation_bytes:,} bytes at the peak"
    yield from (f"{heading:<12}{line}" for heading, line in inspection.rows)
    if any(tensor.free_axes for tensor in inspection.inputs):
        shapes = ", ".join(dict.fromkeys(str(list(s or ())) for s in inspection.counted_for))
        other = ". --shape gives others" * FORMATS[inspection.format].has_open_sizes
        yield f"{'':<12}MACs and activations are for inputs of {shapes}{other}"
    if inspection.uncounted_ops:
        yield f"{'':<12}The sizes of {inspection.uncounted_ops:,} ops show only in a run"
    if len(inspection.signatures) > 1 or not all(x.is_first for x in inspection.signatures):
        yield from (line for each in inspection.signatures for line in _signature(each))
    if delegation := inspection.delegation:
        yield f"target      {delegation.target}"
        if delegation.message:
            yield f"{delegation.ending:<12}{delegation.message}"
        else:
            yield f"delegated   {_counted(delegation.delegated)}"
            yield f"falls back  {_counted(delegation.fallen_back)}"
            yield from _compiled(delegation)


def _compiled(delegation: Delegation) -> Iterator[str]:
    if delegation.compile_seconds is not None:
        yield f"compiled    in {delegation.compile_seconds:.2f} s"
    if told := [
        form.format(delegation.estimates[key])
        for key, form in _ESTIMATES
        if key in delegation.estimates
    ]:
        yield f"estimate    {', '.join(told)}, for what the device runs"
    width = max((len(op.op) for op in delegation.ops), default=0)
    for op in delegation.ops:
        place = f"device {op.cycles:>12,} cycles" if op.on_device else f"CPU    {op.reason}"
        yield f"  op {op.index:<4} {op.op:<{width}}  {place}".rstrip()


def _signature(signature: SignatureInfo) -> Iterator[str]:
    if signature.is_first:
        yield f"signature   {signature.name}: described above"
        return
    yield f"signature   {signature.name}: {signature.problem or _counted(signature.ops)}"
    for role, tensors in (("input", signature.inputs), ("output", signature.outputs)):
        yield from (f"  {role:<10}{_tensor(tensor)}" for tensor in tensors)


def _tensor(tensor: TensorInfo) -> str:
    def size(axis: int, given: int | None) -> str:
        return str(given) if given is not None else tensor.free_axes.get(axis) or "?"

    sizes = "..." if tensor.shape is None else ", ".join(size(*x) for x in enumerate(tensor.shape))
    text = f"{tensor.name}  {tensor.dtype}[{sizes}]"
    if isinstance(tensor.scale, float):
        return f"{text}  scale {tensor.scale:.9g}, zero point {tensor.zero_point}"
    return f"{text}  {len(tensor.scale)} scales" if isinstance(tensor.scale, Sequence) else text


def _counted(kinds: Mapping[str, int]) -> str:
    """A runtime that cannot name ops gives a phrase, such as "the model"."""
    return ", ".join(k if " " in k else f"{n:,} {k}" for k, n in kinds.items()) or "nothing"
