"""The spreads of a window's tensors."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from npuvet.formats.network import Edge
from npuvet.formats.steps import Plan, Step
from npuvet.judge.spread import Spread
from npuvet.reference.answer import Plain, ReferenceOptions
from npuvet.reference.cache import key_of
from npuvet.reference.reference_pass import ReferencePass, blank_spread
from npuvet.tensor import Array


@dataclass(frozen=True)
class WindowReference:
    """Its noisy runs are made only once, and only if the cache lacks a spread."""

    plan: Plan
    forward: ReferencePass
    """The model's own pass, which has been through the steps."""
    steps: Sequence[Step]
    values: Mapping[Edge, Sequence[Array]]
    options: ReferenceOptions
    plains: Mapping[Step, Sequence[Plain]]
    """Of the steps whose plain runs on these values are at hand."""
    _spreads: dict[Edge, Spread | None] = field(default_factory=dict, init=False)

    def sharper(self, *, louder: bool) -> WindowReference:
        options = self.options.sharper(louder=louder)
        return replace(self, options=options, plains={} if louder else self.plains)

    def spreads(self, edges: Sequence[Edge]) -> list[Spread]:
        """Empty if one of them has no reference."""
        self._spreads.update((x, self._spread(x)) for x in edges if x not in self._spreads)
        found = [spread for edge in edges if (spread := self._spreads[edge])]
        return found if len(found) == len(edges) else []

    def _spread(self, edge: Edge) -> Spread | None:
        if not (cache := self.options.cache):
            return self._computed(edge)
        key = f"{self._key} {self._made.index(edge)}"
        arrays = cache.arrays(key, lambda: x.stored() if (x := self._computed(edge)) else ())
        return blank_spread(self.plan, edge, self.options).restore(iter(arrays)) if arrays else None

    def _computed(self, edge: Edge) -> Spread | None:
        inner = self._inner
        return inner.spread(edge) if edge in inner.values and edge not in inner.doubtful else None

    @cached_property
    def _made(self) -> list[Edge]:
        return [edge for step in self.steps if not step.is_constant for edge in step.outputs]

    @cached_property
    def _inner(self) -> ReferencePass:
        inner = self.forward.over(self.steps, self._made, self.values, self.options, self.plains)
        collections.deque(inner, maxlen=0)
        return inner

    @cached_property
    def _key(self) -> str:
        made = {edge for step in self.steps for edge in step.outputs}
        read = dict.fromkeys(x for step in self.steps for x in step.inputs if x not in made)
        said = "window", [step.operation.index for step in self.steps], self.options
        return key_of(said, (x for edge in read for x in self.values[edge]))
