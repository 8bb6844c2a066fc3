"""Soaks several boards at once. What ends one board's soak leaves the others running."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from npuvet.jobs.load.board_soak import BoardSoak
from npuvet.jobs.load.worker_group import WorkerGroup
from npuvet.judge.load import Track
from npuvet.judge.verdict import FAILURES, Verdict


class MultiBoardSoak:
    def __init__(self, soaks: Sequence[BoardSoak], fail_fast: bool) -> None:
        self._soaks, self._fail_fast = soaks, fail_fast
        self.groups: Sequence[WorkerGroup] = [group for soak in soaks for group in soak.groups]
        self.stopped: str | None = None
        self.losses: Mapping[str, str] = {}

    def steps(self) -> Iterator[None]:
        running, end = [soak.steps() for soak in self._soaks], object()
        while running:
            running = [steps for steps in running if next(steps, end) is not end]
            self.losses = {k: v for each in self._soaks for k, v in each.losses.items()}
            self.stopped = self.stopped or next(filter(None, self._reasons()), None)
            if self._fail_fast and running and any(group.stats.slips for group in self.groups):
                self.stopped = "at the first mismatch."
                for soak in self._soaks:
                    soak.halt()
            yield

    def tracks(self) -> list[Track]:
        tracks = [track for soak in self._soaks for track in soak.tracks()]
        passes = {x.model: x.result.board for x in tracks if x.result.verdict is Verdict.PASS}
        named = []
        for track in tracks:
            result = track.result
            other = passes.get(track.model, "") if result.verdict in FAILURES else ""
            result = replace(result, case=f"{result.case}@{result.board}", passes_on=other)
            named.append(replace(track, result=result))
        return named

    def _reasons(self) -> Iterator[str | None]:
        for soak in self._soaks:
            yield soak.stopped and f"on {soak.groups[0].board}, {soak.stopped}"
