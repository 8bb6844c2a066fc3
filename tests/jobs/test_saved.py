"""A run's folder is read as it was written, and a bad one is refused with the reason."""

import json
import math
import os
from dataclasses import replace

import pytest

from npuvet import Mismatch, NpuvetError, Reason, Verdict
from npuvet.judge.run import Group
from npuvet.store.json_files import read_results
from npuvet.store.reading import read_run
from npuvet.store.records import read_result, result_record
from tests.saved_runs import EXPLANATION, layer, result, save, whole

MISMATCH = Mismatch(
    output=0, run=1, index=(0, 3), actual=-math.inf, exact=1.5, low=1.0, high=2.0, wrong=1,
    total=4, least_tolerance=None,
)  # fmt: skip
RESULTS = [
    result("add/int8/a", rounding=(), strain=0.0),
    result("add/int8/b", "fail", mismatch=MISMATCH, explanation=EXPLANATION, log="é\u2028\ud800"),
]
GROUP = Group(verdict=Verdict.FAIL, title="t", condition="c", cases=["add/int8/b"], shrunk="s")


@pytest.fixture
def folder(tmp_path):
    return save(tmp_path, RESULTS, groups=[GROUP], rounding={"add": ["even"]})


def edit(path, change):
    path.write_bytes(change(path.read_bytes()))


def test_a_run_comes_back_whole(folder):
    saved = read_run(folder)
    assert (saved.run.results, saved.run.groups) == (RESULTS, [GROUP])
    assert (saved.run.rounding, saved.run.stopped) == ({"add": ["even"]}, None)
    assert (saved.verdict, saved.manifest.hardware) == ("failed", {"machine": "aarch64"})


@pytest.mark.parametrize(
    "change",
    [
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n", b"\r\n \r\n"),
        lambda text: text.replace(b'"format"', b'"later": [1], "format"'),
        lambda text: text.replace(b'"verdict"', b'"later": {}, "verdict"'),
        lambda text: text.replace(b'"cases": 2,', b""),
        lambda text: text.replace(b'"channels"', b'"later": null, "channels"'),
    ],
)
def test_harmless_changes_to_the_files_change_nothing(folder, change):
    before = read_run(folder)
    for name in ("run.json", "results.jsonl", "summary.json"):
        edit(folder / name, change)
    assert read_run(folder) == before


@pytest.mark.parametrize("tail", [b'{"case": "add/in', b"\0" * 40])
def test_a_torn_last_line_is_dropped(folder, tail):
    edit(folder / "results.jsonl", lambda text: text + tail)
    assert read_run(folder).run.results == RESULTS


def test_a_run_that_lost_its_failure_has_not_passed(folder):
    edit(folder / "results.jsonl", lambda text: text[:-20])
    saved = read_run(folder)
    assert saved.verdict == "incomplete"
    assert "only 1 of its 2 results" in saved.run.stopped


def test_a_run_with_no_summary_has_not_passed(tmp_path):
    assert read_run(save(tmp_path, RESULTS[:1], finished=False)).verdict == "incomplete"
    (tmp_path / "results.jsonl").unlink()
    assert read_run(tmp_path).verdict == "incomplete"


def test_an_unfinished_check_takes_its_models_from_the_ids(tmp_path):
    results = [layer("zoo/a.tflite", 0), whole("zoo/a.tflite"), layer("b.onnx", 0, "fail")]
    check = read_run(save(tmp_path, results, finished=False, paths={})).run
    found = [(model.path, model.first_wrong_op) for model in check.models]
    assert found == [("zoo/a.tflite", None), ("b.onnx", 0)]


def test_a_line_that_is_read_and_written_again_is_the_same(folder):
    lines = [json.dumps(result_record(each)) for each in read_run(folder).run.results]
    assert lines == (folder / "results.jsonl").read_text().splitlines()


def test_a_case_counts_once_by_its_last_line(tmp_path):
    again = replace(RESULTS[0], verdict=Verdict.CRASH, unexpected=True)
    assert read_run(save(tmp_path, [RESULTS[0], again])).run.results == [again]


@pytest.mark.parametrize(
    ("name", "old", "new", "said"),
    [
        ("run.json", b'"format": 1', b'"format": 2', "newer npuvet"),
        ("summary.json", b'"format": 1', b'"format": 2', "newer npuvet"),
        ("run.json", b'"format": 1', b'"format": "1"', "no format number"),
        ("run.json", b'"ops"', b'"run"', "from `npuvet run`"),
        ("run.json", b'"npu"', b"7", "target"),
        ("run.json", b'"npu"', b"npu", "line 4: not JSON"),
        ("run.json", b'"npu"', b'"\xff"', "not UTF-8"),
        ("summary.json", b'"shrunk": "s"', b'"shrunk": []', "shrunk"),
        ("summary.json", b"1.5", b"9" * 400, "seconds"),
        ("results.jsonl", b'"pass"', b'"fine"', "line 1.*verdict"),
        ("results.jsonl", b'"pass"', b'"\\ud800"', "line 1"),
        ("results.jsonl", b"true", b'"yes"', "line 2.*unexpected"),
        ("results.jsonl", b'"-inf"', b"[]", "line 2.*actual"),
        ("results.jsonl", b"}\n", b"\n", "line 1: not JSON"),
        ("results.jsonl", b"}\n", b"}\n[]\n", "line 2"),
        ("results.jsonl", b"100]}}}", b"100]}}},", "line 2: not JSON"),
        pytest.param("results.jsonl", b"0.0", b"[" * 200_000, "nests too deeply", id="deep"),
    ],
)
def test_a_bad_file_is_refused_with_the_place(folder, name, old, new, said):
    edit(folder / name, lambda text: text.replace(old, new, 1))
    with pytest.raises(NpuvetError, match=said):
        read_run(folder)


def test_what_is_no_run_is_refused(tmp_path):
    (tmp_path / "file").write_text(json.dumps({}))
    for name, said in [("none", "not exist"), ("file", "not a folder"), (".", "no run.json")]:
        with pytest.raises(NpuvetError, match=said):
            read_run(tmp_path / name)


def test_a_journal_that_is_vast_missing_or_a_pipe_is_refused(folder):
    journal = folder / "results.jsonl"
    os.truncate(journal, 600 << 20)
    with pytest.raises(NpuvetError, match="limit of 512 MiB"):
        read_run(folder)
    journal.unlink()
    with pytest.raises(NpuvetError, match="cannot read"):
        read_run(folder)
    os.mkfifo(journal)
    with pytest.raises(NpuvetError, match="not a plain file"):
        read_run(folder)


@pytest.mark.parametrize(
    ("diagnosis", "reason"),
    [
        ("it is in the skips, as ^add", Reason.LISTED),
        ("a regression: in the baseline the device ran it\nADD fell back", Reason.REGRESSION),
        ("the baseline expects fail\nit took the whole board down, twice", Reason.BOARD_DOWN),
        ("the runtime refused it: a regression", None),
    ],
)
@pytest.mark.parametrize("stored", [{}, {"reason": "of-a-later-release"}])
def test_a_result_with_no_known_reason_gets_one_from_its_words(diagnosis, reason, stored):
    record = {"case": "add/int8/a", "verdict": "skip", "diagnosis": diagnosis, **stored}
    assert read_result(record).reason is reason


@pytest.mark.parametrize("damage", [b"[]", b"\xff", b'{"case": "x", "verdict": "fail"}', b"{"])
def test_only_a_run_that_will_repeat_a_damaged_line_passes_over_it(folder, damage):
    edit(journal := folder / "results.jsonl", lambda text: damage + b"\n" + text)
    assert read_results(journal, skip_damaged=True) == RESULTS
    with pytest.raises(NpuvetError, match=r"results\.jsonl"):
        read_results(journal)
