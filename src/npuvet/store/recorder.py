"""Gathers a run's results as they come, keeps them in its folder, and ends the run in any way."""

from __future__ import annotations

import contextlib
import datetime
import hashlib
import json
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

from npuvet.errors import DeviceLostError, NpuvetError, SpecError
from npuvet.files import StrPath
from npuvet.judge.expectations import Baseline, Criteria, Expectations, read_precision
from npuvet.judge.load import Load
from npuvet.judge.run import Run
from npuvet.judge.verdict import Result
from npuvet.link.device import LinkLostError
from npuvet.store import deqp
from npuvet.store.folder import RunFolder
from npuvet.version import __version__

AnyRun = TypeVar("AnyRun", bound=Run)
Progress = Callable[[Result, int, int | None], None]


class RunInterrupted(KeyboardInterrupt):
    """Ctrl-C, with the run so far."""

    def __init__(self, run: Run) -> None:
        self.run = run


class RunAbandonedError(NpuvetError):
    """An error that is not the device's, such as a full disk, with the run so far."""

    def __init__(self, message: str, run: Run) -> None:
        super().__init__(message)
        self.run = run


class RunRecorder(contextlib.AbstractContextManager["RunRecorder"]):
    """Once the run has ended, an interruption or an error leaves this context with that run."""

    def __init__(
        self,
        out: StrPath | None,
        settings: Mapping[str, Any],
        criteria: Criteria,
        expectations: Expectations,
        *,
        resume: bool | None = None,
        started: float | None = None,
    ) -> None:
        """With the criteria, `settings` are all that decides what the results mean.

        Skips and flakes may change on the way. `resume` is None for a job that has no such thing.
        """
        self.started = time.monotonic() if started is None else started
        precision = read_precision(criteria.precision).value
        self._terms: dict[str, Any] = {"precision": precision, "tolerance": criteria.tolerance}
        self._folder: RunFolder | None = None
        self._ended: Run | None = None
        self.earlier: list[Result] = []
        if out is None:
            return
        known = sorted((name, sorted(each)) for name, each in expectations.baseline.items())
        settings = {**settings, **self._terms, "no_fallback": expectations.no_fallback}
        settings["hybrid"] = criteria.hybrid
        settings["baseline_digest"] = digest(known) if known else None
        self._folder = RunFolder(Path(out), settings, resume=resume)
        self.earlier = list(filter(expectations.still_holds, self._folder.recovered()))

    def blank(
        self,
        kind: type[AnyRun],
        targets: Iterable[object],
        versions: Mapping[str, str],
        **fields: Any,
    ) -> AnyRun:
        """A run that has no results yet."""
        target = ", ".join(dict.fromkeys(map(str, targets)))
        fields |= {**self._terms, "versions": {"npuvet": __version__, **versions}}
        return kind(target=target, results=[], seconds=0, **fields)

    def follow(
        self,
        run: AnyRun,
        batches: Iterable[Sequence[Result]],
        *,
        hardware: Mapping[str, str],
        baseline: Baseline,
        total: int | None = None,
        fail_fast: bool = False,
        progress: Progress | None = None,
        conclude: Callable[[AnyRun, bool], AnyRun],
    ) -> AnyRun:
        """`run`, with the earlier results and those of `batches`.

        `conclude` adds what follows from them all, and is told whether it may use the device.
        """
        folder, results = self._folder, list(self.earlier)

        def tell(start: int) -> None:
            for count, result in enumerate(results[start:], start + 1):
                if progress:
                    progress(result, count, total)

        def ended(*, in_order: bool = False, **how: Any) -> AnyRun:
            """The first ending holds, though its files may take a second try."""
            if self._ended is None:
                final = conclude(replace(run, results=results, **how), in_order)
                self._ended = replace(final, seconds=time.monotonic() - self.started)
            if folder:
                folder.finish(self._ended, baseline)
            return cast(AnyRun, self._ended)

        def to_the_end() -> AnyRun:
            try:
                tell(0)
                for batch in filter(None, batches):
                    batch = list(map(self.without_files, batch))
                    results.extend(batch)
                    if folder:
                        folder.append(batch)
                    tell(len(results) - len(batch))
                    if fail_fast and len(results) != total and any(r.unexpected for r in batch):
                        return ended(in_order=True, stopped="at the first unexpected result.")
                return ended(in_order=True)
            except DeviceLostError as error:
                return ended(stopped=str(error), device_lost=True)
            except LinkLostError as error:
                return ended(stopped=str(error), cut_off=True)

        if folder:
            now = datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")
            manifest = {"command": run.command, "arguments": sys.argv[1:], "started": now}
            about = {"target": run.target, "versions": run.versions, "hardware": hardware}
            folder.begin({**manifest, **about}, self.earlier)
        try:
            return to_the_end()
        except SpecError:  # which voids the results
            raise
        except (KeyboardInterrupt, NpuvetError, OSError, MemoryError) as error:
            with contextlib.suppress(NpuvetError):  # the first trouble is the one to tell
                ended(stopped=_reason(error))
            raise

    def without_files(self, result: Result) -> Result:
        """A compiler's files go to the run's folder, if it has one, and never stay in memory."""
        if not result.files:
            return result
        return replace(self._folder.keep_files(result) if self._folder else result, files={})

    def snapshot(self, run: Load) -> None:
        if self._folder:
            self._folder.snapshot(run)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._folder:
            self._folder.close()
        if self._ended is None:
            return
        if isinstance(error, KeyboardInterrupt):
            raise RunInterrupted(self._ended) from None
        if self._ended.results and isinstance(error, NpuvetError | MemoryError):
            raise RunAbandonedError(_reason(error), self._ended) from None


def require_folder(out: StrPath | None, resume: bool) -> None:
    if resume and out is None:
        raise NpuvetError("--resume needs the --out folder of the run to go on with.")


def read_expectations(
    criteria: Criteria, canonical: Callable[[str], str | None]
) -> tuple[Expectations, list[str]]:
    """The expectations, and the baseline's entries for which `canonical` finds no case."""
    entries = deqp.read_baseline(Path(criteria.baseline)) if criteria.baseline else {}
    ids = {name: canonical(name) for name in entries}
    skips, flakes = (
        deqp.read_patterns(Path(path)) if path else [] for path in (criteria.skips, criteria.flakes)
    )
    baseline = {ids[name] or name: verdicts for name, verdicts in entries.items()}
    stale = [name for name, case in ids.items() if case is None]
    return Expectations(baseline, skips, flakes, criteria.no_fallback), stale


def digest(items: list[Any]) -> str:
    return hashlib.sha256(json.dumps(items).encode()).hexdigest()[:16]


def _reason(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "interrupted."
    if isinstance(error, MemoryError):
        return "npuvet ran out of memory."
    # An OSError is from `progress`, whose terminal has gone.
    return f"{error}." if isinstance(error, OSError) else str(error)
