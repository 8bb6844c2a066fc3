"""What is told of a model that runs on its own state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class StepError:
    """Of the outputs that are not state. Each error is a share of their size, and None unknown."""

    step: int
    error: float | None = None
    """Against the reference from the device's own earlier state."""
    limit: float | None = None
    """The least such error that would have failed."""
    drift: float | None = None
    """Against the reference that has kept its own state."""
    kl: float | None = None
    """The Kullback-Leibler divergence of the next token's distribution from that reference's."""
    top1: bool | None = None
    """Whether both find the same token the likeliest."""


@dataclass(frozen=True, kw_only=True)
class Stepping:
    steps: int
    """Those after the prefill, which is step 0."""
    prompt: int = 0
    """Its number of tokens."""
    pairs: Mapping[str, str] = field(default_factory=dict)
    """The input that each output of state goes back to."""
    fed: Mapping[str, str] = field(default_factory=dict)
    """What each other input gets."""
    has_variables: bool = False
    """Whether the runtime itself keeps state."""
    context: int | None = None
    """The positions of a cache that does not grow."""
    errors: Sequence[StepError] = ()
    """Of the first sequence, as far as it was judged."""
    first_wrong_step: int | None = None
    sequence: int = 1
    """In which that step is."""
    is_wrong_alone: bool = False
    """Whether the same inputs are also wrong in a fresh process, with no step before them."""
