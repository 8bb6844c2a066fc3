"""A model that is to be checked: its plan and its inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from npuvet.device import wire
from npuvet.errors import NpuvetError
from npuvet.formats import content
from npuvet.formats.network import Network, Ports
from npuvet.formats.steps import Plan
from npuvet.reference.answer import Answer, ReferenceOptions
from npuvet.reference.cache import Cache
from npuvet.reference.inputs import free_axes, loading
from npuvet.reference.inputs.options import Inputs, chosen_shapes
from npuvet.reference.reference_pass import ReferencePass, Sample
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.suites import stimuli
from npuvet.tensor import Array, Shape

# A quantized model's error comes in rare jumps, and so needs more inputs to pool it over.
_QUANTIZED_INPUTS, _FLOAT_INPUTS, _FEWEST_INPUTS = 16, 8, 4
_MOST_FOR_FLAGS = 32  # inputs, so that flags take each combination of their values
_WORK = 1 << 30  # multiply-accumulates, over all generated inputs, past which there are fewer
# For a free axis: the first suits a sentence, and an image that is halved five times.
FREE_SIZES = (32, 64, 256, 512)
_MOST_WORK = 1 << 33  # of one input, for a size that npuvet chooses


@dataclass(frozen=True)
class PreparedModel:
    name: str
    plan: Plan
    samples: Sequence[Sample]

    @property
    def network(self) -> Network:
        return self.plan.network


def prepare(
    name: str,
    network: Network,
    inputs: Inputs,
    runtimes: ReferenceRuntimes,
    cache: Cache | None = None,
) -> PreparedModel:
    """The `cache` is that of this model and these inputs."""
    if inputs.files:
        samples = [each.arrays for each in loading.load(network, inputs, unbatch=True)]
        return prepared_for(name, network, samples)
    # The fingerprint has the shapes that are tried first, which need not be those that are taken.
    key = f"inputs {chosen_shapes(network, inputs.shapes)}"
    if cache and (entry := cache.read(key)):
        return prepared_for(name, network, wire.grouped(entry[1], entry[0]["count"]))
    plan, generated = _generated(network, inputs, runtimes)
    if cache:
        cache.write(key, ({"count": len(generated)}, [x for each in generated for x in each]))
    return PreparedModel(name, plan, generated)


def prepared_for(name: str, network: Network, samples: Sequence[Sample]) -> PreparedModel:
    largest = max(samples, key=lambda sample: sum(array.size for array in sample))
    return PreparedModel(name, Plan(network.sized([array.shape for array in largest])), samples)


def _generated(
    network: Network, inputs: Inputs, runtimes: ReferenceRuntimes
) -> tuple[Plan, Sequence[Sample]]:
    shapes, plan = _workable(network, inputs, runtimes)
    work = _work(plan)
    is_quantized = any(edge.is_scaled for step in plan.steps for edge in step.outputs)
    most = _QUANTIZED_INPUTS if is_quantized else _FLOAT_INPUTS
    flags = min(stimuli.combinations(plan.network, shapes), _MOST_FOR_FLAGS)
    least = max(_FEWEST_INPUTS, min(flags, _FLOAT_INPUTS))
    count = inputs.count or min(max(_WORK // max(work, 1), least), max(most, flags))
    require_room(count, plan.network)

    def evaluate(candidates: Sequence[Sample]) -> list[list[Array]] | None:
        forward = ReferencePass(plan, candidates, ReferenceOptions(stacks=True), runtimes)
        outputs = plan.network.outputs
        is_lost = any(answer.step.outputs and not answer.results for answer in forward)
        if is_lost or not set(outputs) <= set(forward.values):
            return None
        return [[x.real(forward.values[x][0][n]) for x in outputs] for n in range(len(candidates))]

    return plan, stimuli.generate(plan.network, shapes, count, inputs.seed, evaluate)


def require_room(count: int, model: Ports) -> None:
    if count * sum(edge.bytes for edge in model.inputs) > loading.MOST_INPUT_BYTES:
        raise NpuvetError("the inputs would pass the limit of 4 GiB. Use a lower --count.")


def _work(plan: Plan) -> int:
    return sum(operation.macs or 0 for operation in plan.network.operations)


def _workable(
    network: Network, inputs: Inputs, runtimes: ReferenceRuntimes
) -> tuple[list[Shape], Plan]:
    """The least size for the free axes at which the model runs, and no tensor comes out empty."""
    choices = list(dict.fromkeys(tuple(generated_shapes(network, inputs, n)) for n in FREE_SIZES))
    for shapes in map(list, choices if len(choices) > 1 else ()):
        plan = Plan(network.sized(shapes))
        if _work(plan) > _MOST_WORK:
            break
        sample = stimuli.generate(plan.network, shapes, 1, 0, None)
        if not any(
            _is_amiss(answer)
            for answer in ReferencePass(plan, sample, ReferenceOptions(), runtimes)
        ):
            return shapes, plan
    return list(choices[0]), Plan(network.sized(choices[0]))


def _is_amiss(answer: Answer) -> bool:
    results = (runs[0][0] for runs in answer.results.values())
    return not answer.results or any(x.ndim > 2 and not x.size for x in results)


def generated_shapes(network: Ports, inputs: Inputs, free_size: int = FREE_SIZES[0]) -> list[Shape]:
    """A free axis that the file gives no size is taken as a batch, or as a length."""
    chosen = chosen_shapes(network, inputs.shapes)
    for edge, shape in zip(network.inputs, chosen, strict=True):
        if shape is None and edge.shape is None:
            raise NpuvetError(f"the model gives no shape for {edge.name!r}. Give it --shape.")
    if network.format.has_open_sizes:
        return free_axes.solved(network.inputs, chosen, free_size)
    pairs = zip(network.inputs, chosen, strict=True)
    return [edge.shape or () if shape is None else shape for edge, shape in pairs]


def fingerprint(network: Ports, inputs: Inputs) -> str:
    """Of all that decides a model's results. It refuses inputs that the model cannot take."""
    if inputs.files:
        arrays = (x for each in loading.load(network, inputs) for x in each.arrays)
        return content.digest(
            network.content, (repr(x.shape).encode() + x.tobytes() for x in arrays)
        )
    drawn = generated_shapes(network, inputs), inputs.count, inputs.seed
    return content.digest(network.content, [repr(drawn).encode()])
