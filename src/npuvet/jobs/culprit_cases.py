"""Finds the generated cases that are like a culprit which `check` has saved."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from npuvet.errors import NpuvetError
from npuvet.formats import reading
from npuvet.formats.format import Format
from npuvet.formats.steps import Plan
from npuvet.jobs.check.explaining import imported_on
from npuvet.judge.verdict import Result
from npuvet.ops import SPECS
from npuvet.ops.blocks import Block
from npuvet.reference.inputs import loading
from npuvet.reference.inputs.options import Inputs
from npuvet.store import culprit
from npuvet.suites import design
from npuvet.suites.case import Case
from npuvet.suites.resembling import resembling

BLOCKS = [name for name, kind in SPECS.items() if Block in kind.__mro__]


@dataclass(frozen=True)
class Saved:
    format: Format
    cases: Sequence[Case]
    result: Result | None
    """How they must fail. A fault in context tells too little for that."""


def load(path: Path) -> Saved:
    """From a culprit's folder, or its model."""
    file, result = culprit.load(path)
    if result.stepping:
        raise NpuvetError(
            f"{path} is a whole step of a model. `npuvet check` it with its inputs and an --out, "
            "and shrink the op that this saves."
        )
    network = reading.read(file)
    plan = Plan(network)
    step = plan.steps[-1]
    if len(plan.steps) > 1:
        dtype = step.inputs[0].dtype
        blocks = [case for case in design.quick(0, BLOCKS) if case.recipe.dtype is dtype]
        return Saved(network.format, blocks, None)
    (sample,) = loading.load(network, Inputs(files=[file.parent / "inputs"], count=1))
    found = imported_on(plan, step, dict(zip(network.inputs, sample.arrays, strict=True)))
    if found is None:
        raise NpuvetError(
            f"npuvet generates no cases of such a {step.operation.kind}, so {file} is as small as "
            "it can make it."
        )
    node, live = found.graph.nodes[-1], {edge.name for edge in step.inputs}
    cases = resembling(node, [x.name not in live for x in node.inputs])
    return Saved(network.format, list(cases), result)
