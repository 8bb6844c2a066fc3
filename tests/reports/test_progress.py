"""Progress suits a log."""

import io
import itertools
import time

from rich.console import Console

from npuvet.reports.progress import Heartbeat
from npuvet.reports.terminal import TerminalReport
from tests.saved_runs import result


def test_a_night_s_log_is_short_and_never_silent_for_long():
    heartbeat = Heartbeat(10)
    lines = [second for second in range(8 * 3600) if heartbeat.is_due(second)]
    assert (lines[:3], len(lines) < 120) == ([10, 20, 30], True)
    assert max(later - earlier for earlier, later in itertools.pairwise(lines)) == 300


def test_a_log_gets_lines_and_no_bar_even_if_colour_is_forced(monkeypatch):
    log, clock = io.StringIO(), itertools.count(0, 20)
    monkeypatch.setattr(time, "monotonic", lambda: next(clock))
    with TerminalReport(Console(file=log, force_terminal=True), []).following() as follow:
        for done, verdict in enumerate(["pass", "fail", "pass"], start=1):
            follow(result("add/int8/a=4/b=4", verdict), done, 1000)
    assert log.getvalue() == "40 s: 2 of 1,000 done, 1 unexpected\n"
