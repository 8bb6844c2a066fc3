"""Takes `soak` or `bench` to its end in any way, and keeps its folder up to date meanwhile."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol, TypeVar

from npuvet.errors import NpuvetError
from npuvet.files import StrPath, drafted
from npuvet.formats import tensor_files
from npuvet.jobs.load.worker_group import Rules, WorkerGroup
from npuvet.jobs.load.workload import Workload
from npuvet.judge.expectations import Criteria, Expectations
from npuvet.judge.load import BadRun, Load, Track
from npuvet.judge.run import Board
from npuvet.judge.verdict import Result
from npuvet.link.load_client import LoadClient
from npuvet.link.site import Site
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.store.recorder import RunRecorder
from npuvet.tensor import Array

AnyLoad = TypeVar("AnyLoad", bound=Load)

_KEPT = 8  # mismatches of each model that are saved

_PROGRESS_SECONDS, _SAVING_SECONDS = 0.2, 10


class LoadJob(Protocol):
    groups: Sequence[WorkerGroup]
    stopped: str | None
    losses: Mapping[str, str]
    """Why each board that is out of reach is so."""

    def steps(self) -> Iterator[None]:
        """Does the work, and pauses wherever there may be news."""

    def tracks(self) -> list[Track]: ...


class LoadDriver(contextlib.ExitStack):
    """On leaving, it ends the agents and then the record of the run."""

    def __init__(self, criteria: Criteria, out: StrPath | None, site: Site) -> None:
        """Claims the folder, so that a bad one is refused before any work."""
        super().__init__()
        if criteria.skips or criteria.flakes:
            raise NpuvetError("skips and flakes are for `ops` and `check`.")
        self._out, self._saved = None if out is None else Path(out), 0
        expectations = Expectations(no_fallback=criteria.no_fallback)
        self._recorder = self.enter_context(RunRecorder(out, site.settings, criteria, expectations))
        self.runtimes = self.enter_context(contextlib.closing(ReferenceRuntimes()))
        self.rules = Rules(criteria=criteria, kept=_KEPT, saver=self._save)

    def client(self, *, processes: bool = False, lock: bool = False) -> LoadClient:
        return self.enter_context(contextlib.closing(LoadClient(processes=processes, lock=lock)))

    def _save(
        self,
        workload: Workload,
        bad_run: BadRun,
        actual: Sequence[Array],
        expected: Sequence[Array],
    ) -> str | None:
        """A full disk must not end the run: the mismatch counts all the same."""
        if self._out is None:
            return None
        self._saved += 1
        name, inputs = f"mismatches/{self._saved}", workload.inputs[bad_run.input]
        archives = {
            "inputs": zip(workload.input_names, inputs, strict=True),
            "expected": zip(workload.output_names, expected, strict=False),
            "actual": zip(workload.output_names, actual, strict=False),
        }
        with contextlib.suppress(NpuvetError):
            with drafted(self._out / name) as draft:
                for role, named in archives.items():
                    tensor_files.write_archive(draft / f"{role}.npz", dict(named))
            return name
        return None

    def drive(
        self, kind: type[AnyLoad], job: LoadJob, progress: Callable[[AnyLoad], None] | None
    ) -> AnyLoad:
        groups = job.groups
        versions = {key: x for group in groups for key, x in group.environment.versions.items()}
        targets = (group.workload.connection.target for group in groups)
        empty = self._recorder.blank(kind, targets, versions)
        environments = {group.board: group.environment for group in groups if group.board}

        def now(run: AnyLoad, *, is_final: bool = False) -> AnyLoad:
            tracks, seconds = job.tracks(), time.monotonic() - self._recorder.started
            if is_final:
                tracks = [replace(x, result=self._recorder.without_files(x.result)) for x in tracks]
            results, stopped = [track.result for track in tracks], run.stopped or job.stopped
            boards = [
                Board(name=name, **vars(environment), lost=job.losses.get(name, ""))
                for name, environment in environments.items()
            ]
            run = replace(run, boards=boards, cut_off=run.cut_off or bool(job.losses))
            return replace(run, tracks=tracks, results=results, seconds=seconds, stopped=stopped)

        def results() -> Iterator[Sequence[Result]]:
            """Empty batches, since no result is final before the end."""
            shown = saved = -math.inf
            news = 0
            for _ in job.steps():
                clock, wrong = time.monotonic(), sum(bool(x.stats.bad_runs) for x in groups)
                if progress and clock - shown >= _PROGRESS_SECONDS:
                    progress(now(empty))
                    shown = clock
                if self._out and (clock - saved >= _SAVING_SECONDS or wrong > news):
                    with contextlib.suppress(NpuvetError):  # the end will tell, if it lasts
                        self._recorder.snapshot(now(empty))
                    saved, news = clock, wrong
                yield ()

        hardware = groups[0].environment.hardware
        return self._recorder.follow(
            empty,
            results(),
            hardware=hardware,
            baseline={},
            conclude=lambda run, _: now(run, is_final=True),
        )
