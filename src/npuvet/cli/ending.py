"""How a command that runs a job ends: with its report, its JSON and its exit status."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, cast

from npuvet.cli import options
from npuvet.errors import NpuvetError

if TYPE_CHECKING:
    from npuvet.judge.run import Run

AnyRun = TypeVar("AnyRun", bound="Run")


def see_through(
    job: Callable[..., AnyRun],
    conclude: Callable[[AnyRun], None],
    record: Callable[[AnyRun], Any] | None,
    untested: Callable[[AnyRun], str],
    following: AbstractContextManager[object] | None = None,
) -> NoReturn:
    """A job that was cut short is reported too. `untested` gives the error for exit status 2.

    `following` gives the job its `progress`, and shows that while the job runs.
    """
    from npuvet.store.recorder import RunAbandonedError, RunInterrupted

    trouble: BaseException | None = None
    try:
        with following or nullcontext() as progress:
            run = job(progress=progress)
    except (RunInterrupted, RunAbandonedError) as error:
        run, trouble = cast(AnyRun, error.run), error
    try:
        conclude(run)
    finally:  # stdout may be whole where stderr is not
        if record:
            options.print_json(record(run))
    if trouble:
        raise trouble
    if run.exit_status == 2:
        raise NpuvetError("the run was cut off from its devices." if run.cut_off else untested(run))
    sys.exit(run.exit_status)
