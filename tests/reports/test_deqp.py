"""deqp-runner's files are read as people save them."""

import pytest

from npuvet import NpuvetError, Verdict
from npuvet.judge.verdict import FAILURES
from npuvet.store import deqp


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        path = tmp_path / "list.txt"
        path.write_bytes(text.encode(encoding))
        return path

    return save


@pytest.mark.parametrize(
    "text",
    [
        "a/1,Fail\nb/2,Crash\n",
        "\ufeffa/1,Fail\r\nb/2,Crash",
        "# known\r\r  a/1 , fail  # since May\rb/2,\tCRASH\r",
        '"a/1","Fail"\n,\nb/2,Crash,0.25\na/1,Fail\nc/3,Skip\n',
    ],
)
def test_baseline(saved, text):
    assert deqp.read_baseline(saved(text)) == {"a/1": {Verdict.FAIL}, "b/2": {Verdict.CRASH}}


def test_baseline_knows_passes_from_comments_and_from_a_results_file(saved):
    text = "# delegated: a\n# delegated: b\nb,Timeout\nc,Pass,0.1\nd,ExpectedFail,0.1\n"
    assert deqp.read_baseline(saved(text)) == {
        "a": {Verdict.PASS},
        "b": {Verdict.TIMEOUT},
        "c": {Verdict.PASS},
        "d": set(FAILURES),
    }


@pytest.mark.parametrize("line", ["b", "b,Broken", "b;Fail", ",Fail", "a,Crash"])
def test_bad_baseline_line_is_named(saved, line):
    with pytest.raises(NpuvetError, match=r"list\.txt, line 3: "):
        deqp.read_baseline(saved(f"a,Fail\r\n\r\n{line}\r\n"))


def test_patterns(saved):
    patterns = deqp.read_patterns(saved("\ufeff# slow\r\n  size_112.*  \r\n\r\n^add/ # hangs\r\n"))
    assert [pattern.pattern for pattern in patterns] == ["size_112.*", "^add/"]


def test_bad_pattern_is_named(saved):
    with pytest.raises(NpuvetError, match=r"line 2: '\*add' is not a regular expression"):
        deqp.read_patterns(saved("conv\n*add\n"))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_utf16_is_refused_and_not_misread(saved, encoding):
    with pytest.raises(NpuvetError, match="Save it as UTF-8"):
        deqp.read_patterns(saved("conv\n", encoding))
