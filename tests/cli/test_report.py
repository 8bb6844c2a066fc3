"""`npuvet report` as a user runs it."""

import json
import subprocess
import sys

import pytest

from npuvet import NpuvetError, compare_runs, write_report
from tests import networks
from tests.programs import dense, fresh_npuvet, npuvet
from tests.saved_runs import result, save, whole


@pytest.mark.full
def test_real_runs_are_reported_and_compared(delegate, tmp_path):
    cases = [dense(4), "conv2d/int8/input=1x3x3x3/kernel=1x1/filters=19"]
    old, new = tmp_path / "old", tmp_path / "new"
    npuvet("ops", *cases, "--jobs", 1, "-t", delegate(), "--out", old)
    npuvet("ops", *cases, "--jobs", 1, "-t", delegate(fault="bias_tail"), "--out", new)

    done = npuvet("report", new, "--json")
    record = json.loads(done.stdout)
    assert (done.returncode, record["verdict"], record["counts"]["fail"]) == (0, "failed", 1)
    assert record["page"] == str(new / "report.html")
    assert cases[1] in (new / "report.html").read_text()

    done = npuvet("report", old, new, "--json")
    record = json.loads(done.stdout)
    assert (done.returncode, record["counts"]["unchanged"]) == (1, 1)
    assert record["broke"] == [{"case": cases[1], "old": "pass", "new": "fail"}]
    assert [each["what"] for each in record["differences"]] == ["target"]
    assert (new / "changes.html").exists()

    done = npuvet("report", new, old, "--out", tmp_path / "pages/back.html")
    assert done.returncode == 0
    assert "NO REGRESSION: 1 fixed, 1 unchanged" in done.stdout
    assert (tmp_path / "pages/back.html").exists()


def test_a_real_check_keeps_its_verdict_and_culprit(delegate, tmp_path):
    model, out = networks.classifier(tmp_path), tmp_path / "run"
    done = npuvet("check", model, "-t", delegate(fault="bias_tail"), "--out", out, "--json")
    (printed,) = json.loads(done.stdout)["models"]
    (read,) = write_report(out).saved.run.models
    for key in ("path", "verdict", "first_wrong_op", "culprit"):
        assert getattr(read, key) == printed[key]


def test_a_comparison_is_brief_and_cannot_act_on_the_terminal(tmp_path):
    cases = [f"add/int8/\x1b[2J\u202e\ud800\n{number}" for number in range(500)]
    old = save(tmp_path / "old", [result(case) for case in cases])
    results = [result(case, "unsupported") for case in cases]
    new = save(tmp_path / "new", results, tolerance=2, versions={"driver": "\x07"}, finished=False)
    done = fresh_npuvet("report", old, new, env={"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (1, "")
    assert len(done.stdout.splitlines()) < 15
    assert done.stdout.replace("\n", "").isprintable()
    for said in ("fall back: 500", "tolerance differs", "driver differs", "new run is incomplete"):
        assert said in done.stdout


def test_runs_with_no_case_in_common_are_not_called_good(tmp_path):
    old = save(tmp_path / "old", [result("add/int8/a")])
    comparison = compare_runs(old, save(tmp_path / "new", [result("add/int8/b", "fail")]))
    assert (comparison.verdict, len(comparison.warnings)) == ("nothing compared", 2)
    assert comparison.exit_status == 2


def test_mistakes_are_named(tmp_path):
    ops = save(tmp_path / "ops", [result("add/int8")])
    done = npuvet("report", ops, save(tmp_path / "check", [whole("m")], paths={"m": "m"}))
    assert (done.returncode, done.stdout) == (2, "")
    assert "two runs of the same command" in done.stderr
    for out, said in [(tmp_path, "Is a directory"), (ops / "results.jsonl", "run's own files")]:
        with pytest.raises(NpuvetError, match=said):
            write_report(ops, out=out)


def test_other_commands_do_not_load_the_libraries_of_reports():
    script = (
        "import sys, npuvet.cli.app, npuvet.cli.main, npuvet.jobs.ops\n"
        "npuvet.cli.app.application(); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"jinja2", "msgspec"} & set(loaded)
