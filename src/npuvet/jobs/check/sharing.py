"""Shares a model's check out as tasks, and joins their results into those of one process.

Stretches of its steps are checked side by side, and beside them the whole is computed and run once.
A last task judges the whole, in the light of what the stretches have shown.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from npuvet.jobs.check import selection
from npuvet.jobs.check.model_check import ModelCheck
from npuvet.jobs.check.model_job import ModelJob
from npuvet.jobs.check.stretch import StretchCheck, Survey
from npuvet.jobs.check.task_report import TaskReport
from npuvet.jobs.check.whole import FirstLook
from npuvet.judge.check import is_failure
from npuvet.judge.verdict import Result
from npuvet.reference.answer import ReferenceOptions
from npuvet.reference.cache import Entry
from npuvet.reference.coverage import work_of
from npuvet.reference.reference_pass import ReferencePass, Sample
from npuvet.runner.board_runners import BoardRunners, Workers
from npuvet.store.culprit import Keep

WORTH_SHARING = 200  # as `selection.cost` counts: twice what it takes to start a worker
_COST_OF_A_STRETCH, _STRETCHES_OF_A_WORKER, _MOST_STRETCHES = 400, 4, 32
_MOST_SENT_BYTES = 1 << 26


def started(
    job: ModelJob, workers: Workers, keep: Keep | None, *, is_shared: bool
) -> Iterator[Result]:
    """Its first tasks are handed out at once, and its results come as they are asked for."""
    if not (is_shared and job.entry.is_divisible):
        return _given(_handed_out(workers, functools.partial(_all, job, bool(keep))), keep)
    if job.inputs.steps:
        return _stepped(job, workers, keep)
    return _shared(job, workers, keep)


def _stepped(job: ModelJob, workers: Workers, keep: Keep | None) -> Iterator[Result]:
    steps, samples = workers.submit(functools.partial(_steps, job, bool(keep)))()
    yield from steps.given(keep)
    yield from _shared(job.of_decode(samples), workers, None if steps.has_wrong_step else keep)


def _shared(job: ModelJob, workers: Workers, keep: Keep | None) -> Iterator[Result]:
    samples, stretches = workers.submit(functools.partial(_divided, job, workers.size))()
    job = replace(job, samples=job.samples or samples)
    tasks = [functools.partial(_stretch, steps, job, bool(keep)) for steps in stretches]
    reports = [_handed_out(workers, tasks[0])]
    whole = workers.submit(functools.partial(_whole, job))
    reports += (_handed_out(workers, task) for task in tasks[1:])
    return _joined(job, workers, keep, zip(stretches, reports, strict=True), whole)


def _handed_out(
    workers: Workers, task: Callable[[BoardRunners], TaskReport]
) -> Callable[[], TaskReport]:
    """Another worker's op may have broken the device, so a task that met a crash is repeated."""
    first = workers.submit(task)

    def report() -> TaskReport:
        found = first()
        second = workers.alone(task) if found.has_broken_run else None
        return found if second is None else second.after(found)

    return report


def _given(report: Callable[[], TaskReport], keep: Keep | None) -> Iterator[Result]:
    yield from report().given(keep)


def _joined(
    job: ModelJob,
    workers: Workers,
    keep: Keep | None,
    stretches: Iterable[tuple[slice, Callable[[], TaskReport]]],
    whole: Callable[[], tuple[Entry, FirstLook | None]],
) -> Iterator[Result]:
    known, survey = dict(job.earlier), Survey()
    for steps, stretch in stretches:
        report, failed = stretch(), [x for x in known.values() if is_failure(x)]
        for result in report.given(None if failed else keep):
            known[result.case] = result
            yield result
        if report.survey.wrong and any(x.case not in job.earlier for x in failed):
            # Its windows took the ops before it for sound, and one of those is not.
            again = steps, replace(job, earlier=dict(known)), False
            found = _handed_out(workers, functools.partial(_stretch, *again))()
            report.survey = report.survey.with_windows_of(found.survey)
        survey.extend(report.survey)
    last = functools.partial(_conclusion, replace(job, earlier=known), bool(keep), survey, *whole())
    yield from workers.submit(last)().given(keep)


def _all(job: ModelJob, keeps: bool, board: BoardRunners) -> TaskReport:
    report = TaskReport()
    return report.of(board, job.results(board, report.hold if keeps else None))


def _steps(job: ModelJob, keeps: bool, board: BoardRunners) -> tuple[TaskReport, Sequence[Sample]]:
    report = TaskReport()
    results, samples, report.has_wrong_step = job.stepped(board, report.hold if keeps else None)
    return report.of(board, results), samples


def _divided(
    job: ModelJob, workers: int, board: BoardRunners
) -> tuple[Sequence[Sample], list[slice]]:
    """Its generated inputs, unless they are too large to go with each task, and its stretches."""
    subject = job.subject(board)
    plan, costs = subject.prepared.plan, {step: selection.cost(step) for step in subject.wanted}
    if any(edge.shape is None for step in costs for edge in step.outputs):
        forward = ReferencePass(
            plan, subject.prepared.samples[:1], ReferenceOptions(), board.runtimes
        )
        found = (answer for answer in forward if answer.step in subject.wanted)
        costs = {x.step: selection.cost(x.step, x.size, work_of(plan, x)) for x in found}
    # Each stretch begins by computing the steps before it, and results wait for its end.
    count = max(int(sum(costs.values()) / _COST_OF_A_STRETCH), 2 * workers)
    count = min(count, _STRETCHES_OF_A_WORKER * workers, _MOST_STRETCHES)
    size = sum(x.nbytes for sample in subject.given for x in sample)
    samples = () if job.inputs.files or job.samples or size > _MOST_SENT_BYTES else subject.given
    return samples, selection.stretches([costs.get(step, 0) for step in plan.steps], count)


def _stretch(part: slice, job: ModelJob, keeps: bool, board: BoardRunners) -> TaskReport:
    report, subject = TaskReport(), job.subject(board)
    steps = subject.prepared.plan.steps[part]
    check = StretchCheck(subject, steps, job.earlier, report.hold if keeps else None)
    report.survey = check.survey
    return report.of(board, check.results())


def _whole(job: ModelJob, board: BoardRunners) -> tuple[Entry, FirstLook | None]:
    check = ModelCheck(job.subject(board), job.earlier)
    check.complete_reference()
    return check.reference.stored(), check.first_look()


def _conclusion(
    job: ModelJob,
    keeps: bool,
    survey: Survey,
    reference: Entry,
    look: FirstLook | None,
    board: BoardRunners,
) -> TaskReport:
    report = TaskReport()
    check = ModelCheck(job.subject(board), job.earlier, report.hold if keeps else None)
    if job.subject(board).scope.needs_whole:
        check.reference.restore(reference)
    if not check.reference.is_complete:  # another machine may have come to other inputs
        look = None
        check.complete_reference()
    return report.of(board, check.conclusion(survey, look))
