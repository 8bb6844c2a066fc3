"""Tells which of a model's ops each kernel in a runtime's profile stands for."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from npuvet.device.profile import Kernel
from npuvet.formats import kinds
from npuvet.formats.network import Operation
from npuvet.formats.steps import Plan, Step

_REARRANGE = ("TRANSPOSE", "CAST", "CONVERT")


def steps_of(kernels: Sequence[Kernel], plan: Plan) -> list[list[Step]]:
    """For each kernel, in the file's order. One that the runtime has added has none."""
    known = _Known(plan)
    groups = [known.steps(kernel) for kernel in kernels]
    owners = {step: group for group in groups for step in group}
    for kernel, group in zip(kernels, groups, strict=True):
        # One that has neither its name nor its result's left is the next op of its kind.
        if not group and not kernel.is_transfer and kernel.kind.upper() not in _REARRANGE:
            free = (x for x in plan.steps if x.operation.kind == kernel.kind and x not in owners)
            group += itertools.islice((step for step in free if step.computes), 1)
            owners.update(dict.fromkeys(group, group))
        for step in _fused_before(kernel, group, plan, owners):
            owners[step] = group
            group.append(step)
    # What is left was fused into the kernel that makes its operand, or has been optimized away.
    order = {
        id(group): place for place, group in enumerate(groups) if not kernels[place].is_complete
    }
    for step in (x for x in plan.steps if x not in owners and x.computes):
        makers = [owners[x] for x in _makers(step, plan) if id(owners.get(x)) in order]
        if makers and not step.operation.macs:
            owners[step] = max(makers, key=lambda group: order[id(group)])
            owners[step].append(step)
    turns = {step: turn for turn, step in enumerate(plan.steps)}
    return [sorted(group, key=turns.__getitem__) for group in groups]


class _Known:
    def __init__(self, plan: Plan) -> None:
        """What unpacks constants goes with the first step that needs those."""
        steps: dict[Operation, Step] = {}
        for step in plan.steps:
            for operation in plan.with_makers(step.operations):
                steps.setdefault(operation, step)
        self._by_index = {operation.index: step for operation, step in steps.items()}
        self._by_name: dict[str, list[Step]] = defaultdict(list)
        for operation, step in steps.items():
            for name in filter(None, {operation.name, *(x.name for x in operation.outputs)}):
                self._by_name[name].append(step)

    def steps(self, kernel: Kernel) -> list[Step]:
        found = [self._by_index[index] for index in kernel.indices if index in self._by_index]
        named = (self._by_name.get(name, []) for name in kernel.names)
        found = list(dict.fromkeys([*found, *(x[0] for x in named if len(set(x)) == 1)]))
        # A change of layout or type that a runtime adds at an op's end takes that op's name.
        kind = kernel.kind.upper()
        is_added = kind in _REARRANGE and not kernel.is_complete
        is_own = any(op.kind.upper() in _REARRANGE for step in found for op in step.operations)
        return [] if kernel.is_transfer or (is_added and not is_own) else found


def _fused_before(
    kernel: Kernel, group: Sequence[Step], plan: Plan, owners: dict[Step, list[Step]]
) -> list[Step]:
    """The ops with no kernel that lead up to one which does more than the ops it is known by."""
    before: dict[Step, None] = {}
    pending = [] if kernel.is_complete else list(group)
    while pending:
        for step in _makers(pending.pop(), plan):
            if step not in owners and step not in before and step.computes:
                before[step] = None
                pending.append(step)
    if not any(step.operation.macs for step in (*group, *before)):
        kinds_known = {kinds.family(op) for step in group for op in step.operations}
        return [] if kernel.kind.upper() in kinds_known else list(before)
    # It starts at a product, or at the quantizing of that one's input.
    kept = {x for x in (*group, *before) if x.operation.macs or x.family == "DYNAMICQUANTIZELINEAR"}
    for step in (x for x in plan.steps if x in before):
        if not kept.isdisjoint(_makers(step, plan)):
            kept.add(step)
    return [step for step in before if step in kept]


def _makers(step: Step, plan: Plan) -> Iterator[Step]:
    return (plan.producers[edge] for edge in step.inputs if edge in plan.producers)
