"""Results as JUnit XML."""

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite
from junitparser.junitparser import FinalResult

from npuvet.judge.run import Run
from npuvet.judge.verdict import Result, Verdict
from npuvet.printable import printable


def junit_xml(run: Run) -> bytes:
    """It is green only if the run ended and all was as expected."""
    cases = [_case(result) for result in sorted(run.results, key=lambda result: result.case)]
    losses = "\n".join(f"{board.name}: {board.lost}" for board in run.boards if board.lost)
    if run.stopped or run.device_lost or run.exit_status == 2:
        whole = TestCase("the run", "npuvet")
        whole.result = [Error(printable(run.stopped or losses or "nothing was tested"))]
        cases.append(whole)
    suite = TestSuite(printable(f"npuvet {run.command} on {run.target}"))
    suite.add_testcases(cases)
    document = JUnitXml()
    document.add_testsuite(suite)
    document.update_statistics()
    return b'<?xml version="1.0" encoding="utf-8"?>\n' + bytes(document.tostring())


def _case(result: Result) -> TestCase:
    case = TestCase(result.case, f"{result.op}.{result.dtype}", result.seconds)
    if outcomes := _outcomes(result):
        case.result = outcomes
    if result.log:
        case.system_err = printable(result.log)
    return case


def _outcomes(result: Result) -> list[FinalResult]:
    if result.verdict is Verdict.PASS:
        return []
    kind: type[FinalResult] = Skipped
    if result.unexpected:
        kind = Error if result.verdict in (Verdict.CRASH, Verdict.TIMEOUT) else Failure
    diagnosis = printable(result.diagnosis)
    outcome = kind(diagnosis.partition("\n")[0], result.verdict.value)
    outcome.text = diagnosis
    return [outcome]
