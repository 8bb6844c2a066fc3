"""Soaks several boards at once. What ends one board's soak leaves the others running."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from npuvet.jobs.load.board_soak import Soaking
from npuvet.jobs.load.worker_group import Team
from npuvet.judge.load import Track
from npuvet.judge.verdict import FAILURES, Verdict


class Everywhere:
    def __init__(self, soakings: Sequence[Soaking], fail_fast: bool) -> None:
        self._soakings, self._fail_fast = soakings, fail_fast
        self.teams: Sequence[Team] = [team for soaking in soakings for team in soaking.teams]
        self.stopped: str | None = None
        self.losses: Mapping[str, str] = {}

    def steps(self) -> Iterator[None]:
        running, end = [soaking.steps() for soaking in self._soakings], object()
        while running:
            running = [steps for steps in running if next(steps, end) is not end]
            self.losses = {k: v for each in self._soakings for k, v in each.losses.items()}
            self.stopped = self.stopped or next(filter(None, self._reasons()), None)
            if self._fail_fast and running and any(team.ledger.slips for team in self.teams):
                self.stopped = "at the first mismatch."
                for soaking in self._soakings:
                    soaking.halt()
            yield

    def tracks(self) -> list[Track]:
        tracks = [track for soaking in self._soakings for track in soaking.tracks()]
        passes = {x.model: x.result.board for x in tracks if x.result.verdict is Verdict.PASS}
        named = []
        for track in tracks:
            result = track.result
            other = passes.get(track.model, "") if result.verdict in FAILURES else ""
            result = replace(result, case=f"{result.case}@{result.board}", passes_on=other)
            named.append(replace(track, result=result))
        return named

    def _reasons(self) -> Iterator[str | None]:
        for soaking in self._soakings:
            yield soaking.stopped and f"on {soaking.teams[0].board}, {soaking.stopped}"
