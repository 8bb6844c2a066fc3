"""The verdict that follows from two tries and a baseline."""

import re

import pytest

from npuvet import Result, Verdict
from npuvet.judge.expectations import Expectations


def tried(verdict):
    return verdict and Result(case="case", verdict=Verdict(verdict), op="add", dtype="int8")


@pytest.mark.parametrize(
    ("known", "first", "second", "final", "unexpected"),
    [
        (None, "pass", None, "pass", False),
        (None, "unsupported", None, "unsupported", False),
        (None, "fail", "fail", "fail", True),
        (None, "fail", "pass", "flake", True),
        (None, "crash", "unsupported", "flake", True),
        (None, "crash", "fail", "crash", True),
        ("fail", "fail", None, "expected-fail", False),
        ("fail", "crash", "crash", "crash", True),
        ("crash", "fail", "fail", "fail", True),
        ("fail", "pass", "pass", "unexpected-pass", True),
        ("fail", "pass", "fail", "flake", True),
        ("fail", "skip", None, "skip", False),
        ("fail", "unsupported", "unsupported", "unsupported", True),
        ("pass", "unsupported", "unsupported", "unsupported", True),
        ("pass", "timeout", "timeout", "timeout", True),
    ],
)
def test_verdict(known, first, second, final, unexpected):
    expectations = Expectations({"case": frozenset([Verdict(known)])} if known else {})
    assert expectations.needs_second_try(tried(first)) == (second is not None)
    result = expectations.settle(tried(first), tried(second))
    assert (result.verdict.value, result.unexpected) == (final, unexpected)


def test_a_known_flake_needs_no_second_try_and_fails_no_run():
    expectations = Expectations(flakes=[re.compile("as")])
    assert not expectations.needs_second_try(tried("crash"))
    result = expectations.settle(tried("crash"))
    assert (result.verdict, result.unexpected) == (Verdict.FLAKE, False)
    assert expectations.settle(tried("pass")).verdict is Verdict.PASS
