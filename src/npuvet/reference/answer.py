"""What the reference says of one step, on a batch of inputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from npuvet.formats.importing import ImportedStep
from npuvet.formats.network import Edge, Form
from npuvet.formats.steps import LONGEST_SHAPE, Part, Plan, Step
from npuvet.judge.compare import Expected
from npuvet.precision import Arithmetic, Precision
from npuvet.reference.cache import Cache
from npuvet.tensor import Array, precision_for

# A tensor's values in each run of the reference, on each input. Run 0 is plain; the others round
# with noise.
Runs = Sequence[Sequence[Array]]
Sizes = list[Array | float]  # of the noise on each output of a step

NOISY_RUNS = 8
MORE_NOISY_RUNS = 32  # where the first leave it in doubt


class NoReferenceError(Exception):
    """Neither npuvet nor a reference runtime can compute a step. The message says why."""


class RejectedError(NoReferenceError):
    """A reference runtime took the step, and then gave an error on its operands."""


@dataclass(frozen=True)
class ReferenceOptions:
    """What is asked of the reference. With no noisy runs, that is only values."""

    arithmetic: Arithmetic = field(default_factory=Arithmetic)
    tolerance: float = 0
    noisy_runs: int = 0
    bounded: bool = False
    """Whether bounds are wanted even so."""
    hybrid: bool = False
    """Whether any op that multiplies floats by integer weights may quantize those floats."""
    stacks: bool = False
    """Whether only values are wanted, so that a dense layer may take all inputs in one product."""
    clips: bool = True
    """Whether the exact values of a quantized tensor are held to its range."""
    cache: Cache | None = field(default=None, repr=False)
    """Of the model at hand."""

    def sharper(self, *, louder: bool) -> ReferenceOptions:
        """For a verdict that the first runs leave in doubt.

        A sound device's error can be as large as the noise, so a value near a tie may move on the
        device and in no run. `louder` noise, twice as large before a quantization, does move it.
        """
        return replace(self, noisy_runs=MORE_NOISY_RUNS, tolerance=self.tolerance + louder / 4)

    def arithmetic_for(self, step: Step) -> Arithmetic:
        types = (edge.dtype for edge in (*step.inputs, *step.outputs) if edge.dtype)
        return replace(self.arithmetic, precision=precision_for(types, self.arithmetic.precision))

    @property
    def narrows(self) -> bool:
        """Whether the device holds float32 tensors in a smaller format."""
        return self.arithmetic.precision.storage != Precision.FP32.storage


class Plain:
    """An exact step's plain run on one input: all that other noisy runs of it need."""

    def __init__(
        self,
        found: ImportedStep,
        values: Sequence[Array],
        stored: Sequence[Array],
        sizes: Callable[[], Sizes],
    ) -> None:
        """The exact `values` are in the layout of its graph, and those `stored` in the model's."""
        self.found, self.values, self.stored = found, values, stored
        self._sizes: Sizes | Callable[[], Sizes] = sizes

    @property
    def sizes(self) -> Sizes:
        """Once they are computed, the bounds that they come from are let go."""
        if callable(self._sizes):
            with np.errstate(all="ignore"):
                self._sizes = self._sizes()
        return self._sizes


@dataclass(frozen=True, kw_only=True)
class Answer:
    step: Step
    operands: Mapping[Edge, Runs]
    results: Mapping[Edge, Runs] = field(default_factory=dict)
    exact: Sequence[Sequence[Array]] = ()
    """For each input, each output before it is rounded."""
    expected: Expected = ()
    """Empty if the device's precision cannot hold the values."""
    plains: Sequence[Plain] = ()
    """For each input, if npuvet has computed those bounds."""
    reference: str = ""
    """The runtime that stood in for exact arithmetic."""
    agreeing: Sequence[str] = ()
    """The other reference runtimes that give the same."""
    has_gap: bool = False
    """Whether those differ by more than one would be allowed, so that the allowance spans them."""
    rival: Answer | None = None
    """That of another reference runtime, if it gives something else."""
    unjudged: str = ""
    """Why there is nothing to hold the device to, if there is not."""
    is_invalid: bool = False
    """Whether a reference runtime rejected the operands."""

    @property
    def size(self) -> int:
        """The number of values that it gives on the first input."""
        return sum(runs[0][0].size for runs in self.results.values())

    @property
    def is_agreed(self) -> bool:
        """Whether the format's sources and runtimes read the op in one way."""
        return not (self.rival or self.step.operation.dispute)

    def vouches_for(self, runtime: str) -> bool:
        """Whether it rests on anything but the word of that runtime itself."""
        names = (self.reference, *self.agreeing)
        return not self.reference or any(name.partition(":")[0] != runtime for name in names)

    def plain(self) -> dict[Edge, Sequence[Array]]:
        """Its operands and results, with no noise."""
        return {edge: runs[0] for edge, runs in (*self.operands.items(), *self.results.items())}


def cut_out(
    plan: Plan,
    steps: Sequence[Step],
    outputs: Sequence[Edge],
    values: Mapping[Edge, Sequence[Array]],
    seed: int | None = None,
    *,
    has_sizes: bool = True,
) -> tuple[Part, list[list[Array]]]:
    """Steps as a model, and its inputs for each of the values of their operands.

    A shape that the model computes, or a constant, is given as one: a compiler has folded it.
    """
    made = {edge for step in steps for edge in step.outputs}
    operands = {x: values[x] for step in steps for x in step.inputs if x not in made}
    firsts = {step.inputs[0] for step in steps if step.inputs and not step.is_constant}
    fixed = {
        edge: each[0]
        for edge, each in operands.items()
        if (source := plan.producers.get(edge))
        and (source.is_constant or (edge not in firsts and _is_shape(edge, each)))
    }
    known = (edge for edge in (*operands, *made) if edge in values and edge not in fixed)
    forms = {edge: Form.of(values[edge]) for edge in known}
    if not has_sizes:
        forms = {x: Form(y.dtype, y.shape and (None,) * len(y.shape)) for x, y in forms.items()}
    part = plan.part(steps, outputs, forms, fixed, seed)
    count = max((len(operands[edge]) for edge in part.inputs), default=1)
    return part, [[operands[edge][number] for edge in part.inputs] for number in range(count)]


def _is_shape(edge: Edge, values: Sequence[Array]) -> bool:
    first = values[0]
    return (
        first.dtype in (np.int32, np.int64)
        and not edge.is_scaled
        and first.size <= LONGEST_SHAPE
        and all(other is first or np.array_equal(other, first) for other in values)
    )
