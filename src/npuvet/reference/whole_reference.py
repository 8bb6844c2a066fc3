"""The spreads of a whole model's outputs, and of a few cuts on the way to them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

from npuvet.formats.network import Edge
from npuvet.formats.windows import loose_ends
from npuvet.judge.spread import Spread
from npuvet.reference.answer import Answer, ReferenceOptions
from npuvet.reference.cache import Entry, key_of
from npuvet.reference.preparation import PreparedModel
from npuvet.reference.reference_pass import ReferencePass, blank_spread

_CUTS, _INPUTS_OF_CUTS = 4, 4


class WholeReference:
    """It follows the noisy passes of the reference, unless it can be restored."""

    def __init__(self, prepared: PreparedModel, options: ReferenceOptions) -> None:
        self._plan, self._samples, self._options = prepared.plan, prepared.samples, options
        self.spreads = self._blank(prepared.network.outputs)
        self.cuts: dict[int, Sequence[Spread]] = {}
        """By their numbers of steps, on the first few inputs."""
        self.doubt = ""
        """Why the spreads cannot be trusted, if they cannot."""
        self.rejects_inputs = False
        self._inputs, last = 0, len(self._plan.steps) - 1
        lengths = range(last, 1, -math.ceil(last / _CUTS)) if last > 1 else ()
        self._lengths = {self._plan.steps[length - 1]: length for length in lengths}

    @property
    def is_complete(self) -> bool:
        return self._inputs == len(self._samples)

    def follow(self, forward: ReferencePass, answer: Answer) -> None:
        self.rejects_inputs |= answer.is_invalid
        if not self._inputs and (length := self._lengths.get(answer.step)):
            self.cuts[length] = forward.spreads_after(length, _INPUTS_OF_CUTS)

    def gather(self, forward: ReferencePass) -> None:
        """At the end of each pass."""
        doubt = forward.gather(self.spreads)
        self.doubt, self._inputs = self.doubt or doubt, self._inputs + forward.count
        if self.is_complete and not self.doubt and self._options.cache:
            self._options.cache.write(self._key, self.stored())

    def stored(self) -> Entry:
        ends = {
            length: [self._ends(length).index(each.edge) for each in spreads]
            for length, spreads in self.cuts.items()
        }
        facts = {"key": self._key, "doubt": self.doubt, "rejects_inputs": self.rejects_inputs}
        every = (*self.spreads, *(each for spreads in self.cuts.values() for each in spreads))
        return {**facts, "cuts": list(ends.items())}, [x for each in every for x in each.stored()]

    def restore(self, entry: Entry | None = None) -> None:
        """From what was `stored`, or else from the cache, if that is of these very inputs."""
        cache = self._options.cache
        entry = entry or (cache.read(self._key) if cache else None)
        if not entry or entry[0]["key"] != self._key:
            return
        facts, arrays = entry[0], iter(entry[1])
        places: Mapping[int, Sequence[int]] = dict(facts["cuts"])
        self.cuts = {n: self._blank([self._ends(n)[x] for x in places[n]]) for n in places}
        for each in (*self.spreads, *(x for spreads in self.cuts.values() for x in spreads)):
            each.restore(arrays)
        self.doubt, self.rejects_inputs = facts["doubt"], facts["rejects_inputs"]
        self._inputs = len(self._samples)

    @cached_property
    def _key(self) -> str:
        return key_of(("whole", self._options), (x for sample in self._samples for x in sample))

    def _ends(self, length: int) -> list[Edge]:
        return loose_ends(self._plan, self._plan.steps[:length])

    def _blank(self, edges: Sequence[Edge]) -> list[Spread]:
        return [blank_spread(self._plan, edge, self._options) for edge in edges]
