"""A driver's output stays text, in the terminal and in XML."""

import io
from types import SimpleNamespace
from xml.etree import ElementTree

from rich.console import Console

from npuvet import Group, Result, Run, Verdict
from npuvet.reports.groups import rounding_lines
from npuvet.reports.junit import junit_xml
from npuvet.reports.terminal import TerminalReport

LOG = "\x1b[2J[bold]:smile: </testcase>&\x00\u202e"
SHOWN = r"\x1b[2J[bold]:smile: </testcase>&\x00\u202e"
CRASH = Result(
    case="a", verdict=Verdict.CRASH, op="add", dtype="int8", unexpected=True, diagnosis=LOG, log=LOG
)


def run_of(*results, **fields):
    return Run(
        target=LOG, precision="fp32", tolerance=0, versions={}, results=results, seconds=1, **fields
    )


def test_terminal():
    screen = io.StringIO()
    report = TerminalReport(Console(file=screen, width=500), ["--target", "my lib"])
    with report.following() as follow:
        follow(CRASH, 1, 1)
    group = Group(verdict=Verdict.CRASH, title=LOG, condition="", cases=["a"])
    report.conclude(run_of(CRASH, groups=[group]), None)
    assert screen.getvalue().count(SHOWN) == 3
    assert "repeat: npuvet ops a --target 'my lib'" in screen.getvalue()


def test_junit():
    (case,) = ElementTree.fromstring(junit_xml(run_of(CRASH))).iter("testcase")
    assert case.find("error").get("message") == case.find("system-err").text == SHOWN


def test_junit_is_not_green_when_the_run_stopped_or_tested_nothing():
    passed = Result(case="a", verdict=Verdict.PASS, op="add", dtype="int8")
    runs = run_of(passed), run_of(passed, stopped="interrupted."), run_of()
    assert [ElementTree.fromstring(junit_xml(run)).get("errors") for run in runs] == ["0", "1", "1"]


def test_one_rounding_scheme_for_every_op_is_told_in_a_line():
    ops = ["conv2d", "depthwise_conv2d", "grouped_conv2d", "transposed_conv2d", "fully_connected"]
    (line,) = rounding_lines(SimpleNamespace(rounding={op: ["once_even"] for op in ops}))
    assert line.endswith(". For convolutions and dense layers.")
