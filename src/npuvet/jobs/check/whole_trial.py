"""Tries a model of any number of ops, and judges its outputs alone."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from npuvet.formats.network import Edge
from npuvet.judge.ids import whole_names
from npuvet.judge.ruling import Comparator, decide
from npuvet.judge.verdict import Result
from npuvet.link.device import Device
from npuvet.link.execution import execute
from npuvet.outcome import Outcome
from npuvet.reference.reference_pass import Sample

AnyComparator = TypeVar("AnyComparator", bound=Comparator)


@dataclass(kw_only=True)
class WholeTrial(Generic[AnyComparator]):
    name: str
    content: bytes
    outputs: Sequence[Edge]
    samples: Sequence[Sample]
    stateful: bool
    comparator: AnyComparator
    no_fallback: bool = False
    outcome: Outcome = field(default_factory=Outcome)

    def attempt(self, device: Device) -> Result:
        started = time.monotonic()
        size = self.comparator.output_bytes or sum(edge.bytes for edge in self.outputs)
        self.outcome = execute(
            device, self.content, self.samples, stateful=self.stateful, output_bytes=size
        )
        ruling = decide(self.outcome, self.comparator, no_fallback=self.no_fallback)
        return ruling.result(self.outcome, started, **whole_names(self.name, self.outputs[0].type))
