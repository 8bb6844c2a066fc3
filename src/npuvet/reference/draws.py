"""Cuts a model's random ops out, and makes their draws its inputs, so that the rest is judged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from npuvet.formats.network import Cut, Edge, Form, Network
from npuvet.formats.steps import Plan
from npuvet.reference.answer import Answer, ReferenceOptions
from npuvet.reference.preparation import PreparedModel
from npuvet.reference.reference_pass import ReferencePass, Sample, batches
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.tensor import Array


@dataclass(frozen=True)
class Draws:
    """What is left to judge of the model as it was."""

    original: PreparedModel
    uncut: PreparedModel
    """The same, but for the draws inside its branches and loops, which are fixed."""
    answers: Sequence[Answer]
    """Of each random op that is cut out whole, on the first inputs."""
    outputs: Sequence[Sample]
    """The reference's, on those inputs."""

    @property
    def note(self) -> str:
        random = (op for op in self.original.network.operations if op.is_random)
        ops = ", ".join(f"{op.index} ({op.kind})" for op in random)
        return f"Random ops are cut out, and the rest is given fixed draws in their place: {ops}."


def without_draws(
    prepared: PreparedModel, runtimes: ReferenceRuntimes
) -> tuple[PreparedModel, Draws | None]:
    """The model as it is, if it has no random op, nothing else, or one that no reference runs."""
    if not any(step.is_random for step in prepared.plan.steps):
        return prepared, None
    plan = Plan(network := prepared.network.with_fixed_draws())
    edges = [edge for step in plan.steps if step.is_random for edge in step.outputs]
    values: dict[Edge, list[Array]] = {x: [] for x in (*network.inputs, *edges, *network.outputs)}
    draws = None
    for batch in batches(plan, prepared.samples, 0):
        forward, answers = ReferencePass(plan, batch, ReferenceOptions(), runtimes), []
        found = dict(forward.values)
        for answer in forward:
            if answer.step.is_random:
                answers.append(answer)
                found.update(answer.results)
        found.update(forward.values)
        if not found.keys() >= values.keys():
            return prepared, None
        for edge, each in values.items():
            each += found[edge][0]
        outputs = list(zip(*(found[edge][0] for edge in network.outputs), strict=True))
        original = replace(prepared, samples=batch)
        draws = draws or Draws(original, replace(original, plan=plan), answers, outputs)
    rest = _rest(network, plan, values, edges)
    samples = list(zip(*(values[edge] for edge in rest.inputs), strict=True))
    return replace(prepared, plan=Plan(rest), samples=samples), draws


def _rest(
    network: Network, plan: Plan, values: dict[Edge, list[Array]], edges: Sequence[Edge]
) -> Network:
    dropped = {op for step in plan.steps if step.is_random for op in step.operations}
    operations = [op for op in network.operations if op not in dropped]
    inputs = [*network.inputs, *edges]
    outputs = [edge for edge in network.outputs if edge not in edges] or network.outputs
    forms = {edge: Form.of(values[edge]) for edge in (*inputs, *outputs)}
    return network.only(
        Cut(operations=operations, inputs=inputs, outputs=outputs, forms=forms, fixed={})
    )
