"""Two runs side by side: how their conditions differ, and their changes as text and as JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from npuvet.judge.changes import REGRESSIONS, Change, Changes, Kind
from npuvet.judge.check import is_wrong
from npuvet.judge.load import Load
from npuvet.judge.op_times import OpChange, OpProfile, op_changes
from npuvet.judge.run import Manifest, Run, SavedRun
from npuvet.judge.summary import Summary
from npuvet.judge.verdict import Result
from npuvet.reports.load import figure
from npuvet.reports.profile import CHANGE_HEADINGS, change_row
from npuvet.reports.text import columns

TITLES = {
    Kind.BROKE: "broke",
    Kind.FELL_BACK: "began to fall back",
    Kind.FIXED: "fixed",
    Kind.DELEGATED: "newly delegated",
    Kind.WRONG_OTHERWISE: "wrong in another way",
    Kind.ONLY_OLD: "tested only in the old run",
    Kind.ONLY_NEW: "tested only in the new run",
}
_CASES_SHOWN, _OPS_SHOWN, _CHANGES_SHOWN = 5, 4, 10


@dataclass(frozen=True)
class Difference:
    what: str
    old: str | None
    new: str | None


@dataclass(frozen=True, repr=False)
class Comparison(Summary):
    old: SavedRun
    new: SavedRun
    changes: Changes

    @property
    def differences(self) -> list[Difference]:
        """In the target, the criteria, the choice of cases, the versions, hardware and times."""
        old, new = (_conditions(x.manifest) | _times(x.run) for x in (self.old, self.new))
        pairs = (Difference(what, old.get(what), new.get(what)) for what in old | new)
        return [pair for pair in pairs if pair.old != pair.new]

    @property
    def _profiles(self) -> list[tuple[OpProfile, OpProfile]]:
        """Of each run's first target that has one."""
        old, new = (_profiles(saved.run) for saved in (self.old, self.new))
        return list(zip(old, new, strict=False))[:1]

    @cached_property
    def ops(self) -> list[OpChange]:
        """Of two benches with a profile, even if their models are two exports of one."""
        return [change for pair in self._profiles for change in op_changes(*pair)]

    @property
    def _has_common(self) -> bool:
        return bool(self.changes.shared or any(x.old and x.new for x in self.ops))

    @property
    def warnings(self) -> list[str]:
        runs = {"old": self.old.run, "new": self.new.run}
        said = [f"The {age} run is incomplete: {r.stopped}" for age, r in runs.items() if r.stopped]
        if len({each.source for pair in self._profiles for each in pair}) > 1:
            said.append("One run timed each op alone, and the other with a profiler.")
        if not self._has_common:
            said.append("No case was tested in both runs.")
        if wrong := sum(is_wrong(each.latest) for each in self.changes.by_kind[Kind.ONLY_NEW]):
            said.append(f"Wrong among the cases that only the new run tested: {wrong:,}.")
        return said

    @property
    def verdict(self) -> str:
        if self.changes.regressed:
            return "regressed"
        if not self._has_common:
            return "nothing compared"
        return "incomplete" if self.new.run.stopped else "no regression"

    @property
    def tally(self) -> str:
        counts = [f"{len(each):,} {TITLES[k]}" for k, each in self.changes.by_kind.items() if each]
        return ", ".join([*counts, f"{self.changes.unchanged:,} unchanged"])

    @property
    def ok(self) -> bool:
        return self.exit_status == 0 and not self.new.run.stopped

    def _lines(self) -> list[str]:
        return [f"{self.verdict.upper()}: {self.tally}", *self.warnings]

    def _causes(self) -> list[Result]:
        return [each.latest for kind in REGRESSIONS for each in self.changes.by_kind[kind]]

    @property
    def exit_status(self) -> int:
        return int(self.changes.regressed) if self._has_common else 2


def comparison_lines(comparison: Comparison) -> Iterator[str]:
    """A few cases of each regression, and only counts for the rest."""
    for each in comparison.differences:
        yield f"{each.what} differs: {each.old or 'none'} -> {each.new or 'none'}"
    for kind, changed in comparison.changes.by_kind.items():
        if changed:
            yield f"{TITLES[kind]}: {len(changed):,} ({commonest_ops(changed)})"
        if kind in REGRESSIONS:
            yield from (f"  {each.latest.case}: {step(each)}" for each in changed[:_CASES_SHOWN])
            if len(changed) > _CASES_SHOWN:
                yield f"  and {len(changed) - _CASES_SHOWN:,} more"
    if ops := sorted(comparison.ops, key=lambda change: -abs(change.growth_ms))[:_CHANGES_SHOWN]:
        yield f"The times that changed most, among {len(comparison.ops):,} ops:"
        yield from columns([CHANGE_HEADINGS, *map(change_row, ops)], slice(3, 6))
    yield from comparison.warnings


def comparison_record(comparison: Comparison) -> dict[str, Any]:
    by_kind = comparison.changes.by_kind
    return {
        "verdict": comparison.verdict,
        "old": str(comparison.old.folder),
        "new": str(comparison.new.folder),
        "counts": {kind.value: len(each) for kind, each in by_kind.items()}
        | {"unchanged": comparison.changes.unchanged},
        "differences": list(map(vars, comparison.differences)),
        "warnings": comparison.warnings,
        "ops": list(map(asdict, comparison.ops)),
        **{kind.value: list(map(_change_record, each)) for kind, each in by_kind.items()},
    }


def commonest_ops(changed: list[Change]) -> str:
    counts = Counter(f"{each.latest.op}/{each.latest.dtype}".strip("/") for each in changed)
    names = [f"{name} ×{count:,}" for name, count in counts.most_common(_OPS_SHOWN)]
    return ", ".join(names + ["..."] * (len(counts) > _OPS_SHOWN))


def step(change: Change) -> str:
    return " -> ".join(each.verdict if each else "absent" for each in (change.old, change.new))


def _change_record(change: Change) -> dict[str, Any]:
    return {
        "case": change.latest.case,
        "old": change.old and change.old.verdict,
        "new": change.new and change.new.verdict,
    }


def _conditions(manifest: Manifest) -> dict[str, str]:
    settings = {
        key.removesuffix("_digest").replace("_", " "): str(value)
        for key, value in asdict(manifest.settings).items()
        if value is not None
    }
    return {
        "target": manifest.target,
        **settings,
        **{f"version of {name}": version for name, version in manifest.versions.items()},
        **manifest.hardware,
    }


def _times(run: Run) -> dict[str, str]:
    tracks = run.tracks if isinstance(run, Load) else ()
    return {f"p50 of {x.result.case}": figure(x.latency.p50_ms, "ms") for x in tracks if x.latency}


def _profiles(run: Run) -> Iterator[OpProfile]:
    timings = (track.timing for track in (run.tracks if isinstance(run, Load) else ()))
    return (x.profile for x in timings if x and x.profile and x.profile.ops)
