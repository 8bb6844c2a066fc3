"""A run as its folder keeps it: the results, and what they were got with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from npuvet.judge.run import Run


@dataclass(frozen=True, kw_only=True)
class Settings:
    precision: str
    tolerance: float
    no_fallback: bool = False
    baseline_digest: str | None = None
    python: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    suite: str | None = None
    pattern: str | None = None
    shard: str | None = None
    seed: int | None = None
    models_or_inputs_digest: str | None = None


@dataclass(frozen=True, kw_only=True)
class Manifest:
    command: str
    target: str
    settings: Settings
    versions: Mapping[str, str] = field(default_factory=dict)
    hardware: Mapping[str, str] = field(default_factory=dict)
    arguments: Sequence[str] = ()
    started: str = ""


@dataclass(frozen=True, kw_only=True)
class SavedRun:
    folder: Path
    manifest: Manifest
    run: Run
    """A Check, if that was the command. `stopped` is set if the folder may lack results."""

    @property
    def verdict(self) -> str:
        if self.run.exit_status == 1:
            return "failed"
        if self.run.stopped or self.run.cut_off:
            return "incomplete"
        return "passed" if self.run.ok else "nothing tested"
