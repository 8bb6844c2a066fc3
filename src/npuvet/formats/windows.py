"""Chooses the windows of a model: short runs of its ops, such as a compiler fuses."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterator, Sequence

from npuvet.formats import kinds
from npuvet.formats.network import Edge
from npuvet.formats.steps import Plan, Step

Window = tuple[Step, ...]  # in the order in which they run

# In steps. A spelled-out norm has 9, and attention up to 16 with its reshaping.
_ALWAYS_HELD, _SHARP, _LONGEST = 12, 18, 28
_WEIGHTED_DEPTH = 2  # of a fused feed-forward block, or a depthwise and a pointwise convolution
_NARROWING = 4


class Windows:
    """A fault is seen best at the end of a window, and behind little rounding. So there are four
    kinds, each of which ends in one step and reaches back from there.

    - Each step with those that feed it, which puts every edge inside a window.
    - The run of steps before each one that would drown an error, back to the last such step.
    - Each end of that run that spells out a function of one tensor, such as a norm, by itself.
    - The same run, reaching on through the weights and the quantizers, and with its shapes.
    """

    def __init__(self, plan: Plan, steps: Collection[Step]) -> None:
        """Of these steps, and the shapes and constants that they need."""
        self._plan, self._turns = plan, {step: turn for turn, step in enumerate(plan.steps)}
        self._usable = {x for x in plan.steps if x in steps or x.is_shape or x.is_constant}
        self._weighted = {x for x in plan.steps if x.operation.macs != 0 and plan.weights(x)}
        self.ending_in: dict[Step, list[Window]] = {}
        ends, covered = set(self._ends()), list[set[Step]]()
        for step in reversed(plan.steps):
            if step not in steps or step.is_shape or step.is_constant:
                continue
            found = list(self._with_feeders(step))
            near = set(self._back_from(step, _ALWAYS_HELD, 0))
            if step in ends or not any(near <= other for other in covered):
                found.append(self._back_from(step, _SHARP, 0))
                covered = [set(found[-1]), *covered[:_LONGEST]]
                found += _functions(found[-1])
            if step in ends:
                found.append(self._back_from(step, _LONGEST, _WEIGHTED_DEPTH))
            self.ending_in[step] = [x for x in dict.fromkeys(found) if len(x) > 1]

    def _feeders(self, step: Step) -> list[Step]:
        sources = dict.fromkeys(map(self._plan.producers.get, step.inputs))
        return [source for source in sources if source and source in self._usable]

    def _with_feeders(self, step: Step) -> Iterator[Window]:
        feeders = [x for x in self._feeders(step) if not x.is_shape]
        for start in range(0, len(feeders), _LONGEST):
            yield self._in_order([*feeders[start : start + _LONGEST], step])

    def _ends(self) -> Iterator[Step]:
        """Those whose results leave the model, or go where a small error is lost."""
        producers = self._plan.producers
        yield from (producers[x] for x in self._plan.network.outputs if x in producers)
        steps = [step for step in self._plan.steps if not step.is_shape]
        for turn, step in enumerate(steps):
            is_coarse = step in self._weighted or _quantizes(step)
            # A norm's mean narrows too, but the tensor soon has its size again.
            size = max(
                (x.size for later in steps[turn : turn + _ALWAYS_HELD] for x in later.outputs),
                default=0,
            )
            lost = (x for x in step.inputs if is_coarse or x.size > _NARROWING * size > 0)
            yield from (producers[edge] for edge in lost if edge in producers)

    def _back_from(self, end: Step, most: int, depth: int) -> Window:
        """The latest steps that lead to it, through at most `depth` steps with weights in a row."""
        left = {end: depth - (end in self._weighted)}
        waiting, taken = [-self._turns[end]], list[Step]()
        while waiting:
            step = self._plan.steps[-heapq.heappop(waiting)]
            most -= not step.is_shape
            if most < 0 and not step.is_shape:
                continue
            taken.append(step)
            if step.family in kinds.READS_SHAPE or left[step] < 0:
                continue
            for source in self._feeders(step):
                rest = left[step] - (source in self._weighted)
                if rest >= 0 and (depth or not (source.is_shape or _quantizes(source))):
                    if source not in left:
                        heapq.heappush(waiting, -self._turns[source])
                    left[source] = max(left.get(source, 0), rest)
        return self._in_order(taken)

    def _in_order(self, steps: Sequence[Step]) -> Window:
        return tuple(sorted(steps, key=self._turns.__getitem__))


def without(window: Window, dropped: Collection[Step]) -> Window:
    """What still leads to its last step."""
    needed, kept = set(window[-1].outputs), []
    for step in reversed(window):
        if step not in dropped and not needed.isdisjoint(step.outputs):
            needed.update(step.inputs)
            kept.append(step)
    return tuple(reversed(kept))


def loose_ends(plan: Plan, steps: Sequence[Step]) -> list[Edge]:
    """Their outputs as a model: the whole model's own, and all that none of them reads.

    No other tensor becomes an output, which would keep a compiler from fusing, or itself cause a
    fault that the model does not have.
    """
    read = {edge for step in steps for edge in step.inputs}.difference(plan.network.outputs)
    return [edge for step in steps for edge in step.outputs if edge not in read]


def _functions(window: Window) -> Iterator[Window]:
    """Its last steps, wherever they read only one tensor, and the first is not alone in that."""
    readers: dict[Edge, int] = {}
    for start, step in reversed(list(enumerate(window))):
        for edge in step.outputs:
            readers.pop(edge, None)
        for edge in step.inputs:
            readers[edge] = readers.get(edge, 0) + 1
        if len(readers) == 1 and max(readers.values()) > 1:
            yield window[start:]


def _quantizes(step: Step) -> bool:
    """Whether it turns floats into integers or flags."""
    return any("float" in edge.type for edge in step.inputs) and any(
        edge.type and "float" not in edge.type for edge in step.outputs
    )
