"""How a command that runs a job ends: with its report, its JSON and its exit status."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, cast

from npuvet.cli import options
from npuvet.errors import NpuvetError

if TYPE_CHECKING:
    from npuvet.judge.run import Run

AnyRun = TypeVar("AnyRun", bound="Run")


def see_through(
    job: Callable[[], AnyRun],
    conclude: Callable[[AnyRun], None],
    record: Callable[[AnyRun], Any] | None,
    untested: Callable[[AnyRun], str],
) -> NoReturn:
    """An interrupted job is reported too. `untested` gives the error for exit status 2."""
    from npuvet.jobs.journal import RunInterrupted

    interruption: KeyboardInterrupt | None = None
    try:
        run = job()
    except RunInterrupted as interrupted:
        run, interruption = cast(AnyRun, interrupted.run), interrupted
    conclude(run)
    if record:
        options.print_json(record(run))
    if interruption:
        raise interruption
    if run.exit_status == 2:
        raise NpuvetError("the run was cut off from its devices." if run.cut_off else untested(run))
    sys.exit(run.exit_status)
