"""What a task of a check sends back from its worker."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from npuvet.jobs.check.stretch import Survey
from npuvet.judge.check import is_failure, is_wrong
from npuvet.judge.verdict import Result, Verdict
from npuvet.outcome import Reason
from npuvet.runner.board_runners import BoardRunners
from npuvet.store.culprit import Culprit, Keep

_BROKEN = (Reason.ERROR, Reason.CRASH, Reason.TIMEOUT, Reason.BOARD_DOWN)
_ONLY_BESIDE = "but not with no other worker on the device"


@dataclass
class TaskReport:
    results: list[Result] = field(default_factory=list)
    culprits: dict[str, Culprit] = field(default_factory=dict)
    survey: Survey = field(default_factory=Survey)
    has_wrong_step: bool = False

    def hold(self, result: Result, culprit: Culprit) -> Result:
        self.culprits[result.case] = culprit
        return result

    def of(self, board: BoardRunners, results: Iterable[Result]) -> TaskReport:
        self.results += (replace(x, board=board.address or x.board) for x in results)
        return self

    @property
    def has_broken_run(self) -> bool:
        wrong = self.survey.wrong
        news = [x for x in self.results if x.unexpected] + ([wrong.result] if wrong else [])
        return any(is_failure(x) and x.reason in _BROKEN for x in news)

    def after(self, first: TaskReport) -> TaskReport:
        """What broke only beside other workers is a flake, and so neither a pass nor to blame."""
        broken = {x.case: x for x in first.results if x.unexpected and is_wrong(x)}
        for place, result in enumerate(self.results):
            if not is_wrong(result) and (once := broken.get(result.case)):
                diagnosis = f"{once.verdict}, {_ONLY_BESIDE}\n{once.diagnosis}"
                self.results[place] = replace(once, verdict=Verdict.FLAKE, diagnosis=diagnosis)
        if (wrong := first.survey.wrong) and not self.survey.wrong:
            self.survey.wrong = replace(wrong, is_flake=True, note=f"{wrong.note}\n{_ONLY_BESIDE}")
        return self

    def given(self, keep: Keep | None) -> Iterator[Result]:
        for result in self.results:
            culprit = self.culprits.get(result.case)
            yield keep(result, culprit) if keep and culprit else result
