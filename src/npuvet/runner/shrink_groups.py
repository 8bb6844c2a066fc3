"""After a run of cases: the smallest case of each group of failures, and a reproducer for it."""

from __future__ import annotations

import contextlib
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from npuvet.errors import DeviceLostError, NpuvetError
from npuvet.judge.run import Group
from npuvet.judge.verdict import Result, Verdict
from npuvet.link.device import Connection, Device
from npuvet.outcome import Reason
from npuvet.reference.computing import computing
from npuvet.runner import reproducer
from npuvet.runner.config import RunConfig
from npuvet.runner.runner import Runner
from npuvet.runner.shrinker import Shrinker
from npuvet.suites.catalog import find_case
from npuvet.suites.graphs.spec import GRAPH

_FOLDER = "reproducers"
_LONGEST = 3  # seconds for one group, so that a lone failure does not take the whole budget


def shrunk(
    groups: Sequence[Group],
    failures: Sequence[Result],
    boards: Mapping[str, Connection],
    config: RunConfig,
    seconds: float,
    out: Path | None,
) -> list[Group]:
    """Each on the board that showed its example. The largest groups come first to the time. A
    hang would take all of it, and gets none."""
    done, examples = list(groups), {result.case: result for result in failures}
    places = [
        (place, boards[example.board])
        for place, example in enumerate(examples[group.cases[0]] for group in groups)
        if example.verdict in (Verdict.FAIL, Verdict.CRASH)
        and example.board in boards
        and example.reason is not Reason.BOARD_DOWN
    ]
    if out:
        for earlier in (out / _FOLDER).glob(f"*/{reproducer.MANIFEST}"):  # from before a resume
            shutil.rmtree(earlier.parent)
    if not places or not seconds:
        return done
    with contextlib.ExitStack() as stack:
        stack.enter_context(computing())
        # The verdicts stand without this.
        stack.enter_context(contextlib.suppress(DeviceLostError, NpuvetError))
        runners = {}
        for connection in dict.fromkeys(connection for _, connection in places):
            brief = replace(connection, timeout=min(connection.timeout, max(seconds, 10)))
            runners[connection] = stack.enter_context(Runner(Device(brief), config))
        deadline = time.monotonic() + seconds
        for count, (place, connection) in enumerate(places):
            left, runner = deadline - time.monotonic(), runners[connection]
            if left <= 0:
                break
            share = min(max(left / (len(places) - count), min(left, 1)), max(_LONGEST, seconds / 4))
            # Fuzzing shrinks as it goes, but on any board.
            is_shrunk = groups[place].shrunk and not examples[groups[place].cases[0]].passes_on
            shrinker = Shrinker(runner, 0 if is_shrunk else share)
            if start := shrinker.failure(find_case(groups[place].shrunk or groups[place].cases[0])):
                best = shrinker.shrunk(start).fully_explained()
                said = best.result.diagnosis if best.result.op == GRAPH else ""
                done[place] = replace(done[place], shrunk=best.result.case, diagnosis=said)
                if out:
                    folder = f"{_FOLDER}/{place + 1}"
                    reproducer.write(out / folder, best, runner)
                    done[place] = replace(done[place], reproducer=folder)
    return done
