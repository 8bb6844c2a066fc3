"""However a run ends, its finished results stay, its processes go, and it can be resumed."""

import json
import os
import random
import resource
import signal
import subprocess
import uuid
from contextlib import contextmanager

import pytest

from tests.programs import (
    NPUVET,
    dense,
    eventually,
    fresh_npuvet,
    journal,
    marked_processes,
    npuvet,
)


def lines(folder):
    path = folder / "results.jsonl"
    return path.read_bytes().count(b"\n") if path.exists() else 0


def verdicts(folder):
    return sorted((record["case"], record["verdict"]) for record in journal(folder))


@contextmanager
def running(*arguments):
    """A run in the background. On the way out, none of its processes may be left."""
    mark = uuid.uuid4().hex
    with subprocess.Popen(
        [*NPUVET, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, "NPUVET_TEST_MARK": mark},
    ) as process:
        try:
            yield process, mark
        finally:
            process.kill()
    eventually(lambda: not marked_processes(mark))


@pytest.fixture(scope="module")
def command(delegate):
    target = delegate(wrong_at=7, refuse_at=9, delay_ms=5)
    return ["ops", "-k", "^fully_connected/int8", "--target", target, "--json"]


@pytest.fixture(scope="module")
def unbroken(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert npuvet(*command, "--out", folder).returncode == 1
    return verdicts(folder)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    arguments = ["ops", "--shard", "1/2000", "--out", tmp_path_factory.mktemp("finished")]
    assert npuvet(*arguments).returncode == 0
    return arguments


@pytest.mark.full
def test_a_run_killed_at_random_points_ends_as_an_unbroken_one(command, unbroken, tmp_path):
    folder = tmp_path / "broken"
    for point in sorted(random.Random(1).sample(range(1, 200), 4)):
        with running(*command, "--out", folder, "--resume"):
            eventually(lambda point=point: lines(folder) >= point)
    kept = (folder / "results.jsonl").read_bytes().rpartition(b"\n")[0]
    # What a power cut can leave: a block of zeros, and half a line.
    with (folder / "results.jsonl").open("ab") as file:
        file.write(b"\0" * 64 + b'\n{"case": "fully_conn')

    last = npuvet(*command, "--out", folder, "--resume")
    assert last.returncode == 1
    assert sum(json.loads(last.stdout)["counts"].values()) == len(unbroken)
    assert verdicts(folder) == unbroken
    assert (folder / "results.jsonl").read_bytes().startswith(kept)


@pytest.mark.full
def test_a_full_disk_gives_a_clear_error_and_loses_nothing(command, unbroken, tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    folder = tmp_path / "full"
    no_bytecode = {"PYTHONDONTWRITEBYTECODE": "1"}
    full = fresh_npuvet(*command, "--out", folder, preexec_fn=small_disk, env=no_bytecode)
    assert full.returncode == 2
    assert "cannot write to" in full.stderr
    assert "Traceback" not in full.stderr
    assert 0 < lines(folder) < len(unbroken)
    npuvet(*command, "--out", folder, "--resume")
    assert verdicts(folder) == unbroken


@pytest.mark.full
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_reports_what_it_has(command, tmp_path, number):
    with running(*command, "--out", tmp_path) as (process, _):
        eventually(lambda: lines(tmp_path) >= 5)
        process.send_signal(number)
        output, errors = process.communicate(timeout=60)
    assert process.returncode == 128 + number
    assert "Traceback" not in errors
    report = json.loads(output)
    assert (report["stopped"], report["ok"]) == ("interrupted.", False)
    assert len((tmp_path / "results.csv").read_text().splitlines()) >= 5


@pytest.mark.full
@pytest.mark.parametrize("hang", ["hang_at", "hang_load_at"])
def test_a_hung_agent_does_not_outlive_a_killed_run(delegate, tmp_path, hang):
    arguments = ["ops", dense(4), dense(5), "-j", 1, "--timeout", 3600, "--out", tmp_path]
    with running(*arguments, "--target", delegate(**{hang: 5})) as (_, mark):
        eventually(lambda: lines(tmp_path) == 1)
        assert len(marked_processes(mark)) == 4
        second = npuvet(*arguments, "--resume")
        assert second.returncode == 2
        assert "another run is writing" in second.stderr


@pytest.mark.full(but=["*tolerance*"])
@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ([], "already holds a run"),
        (["--resume", "--target", "litert-ref"], "its target was xnnpack, and is now litert-ref"),
        (["--resume", "--suite", "teflon"], "its suite was quick, and is now teflon"),
        (["--resume", "--tolerance", "1"], "its tolerance was 0"),
    ],
)
def test_another_run_leaves_a_folder_alone(finished, change, complaint):
    before = {path: path.read_bytes() for path in finished[-1].iterdir()}
    refused = npuvet(*finished, *change)
    assert refused.returncode == 2
    assert complaint in refused.stderr
    assert {path: path.read_bytes() for path in finished[-1].iterdir()} == before


@pytest.mark.full
def test_a_rebuilt_delegate_is_another_target(delegate, tmp_path):
    library = tmp_path / "driver.so"
    arguments = ["ops", dense(3), "--target", f"delegate:path={library}", "--out", tmp_path / "run"]
    library.write_bytes(delegate.library.read_bytes())
    assert npuvet(*arguments).returncode == 0
    library.write_bytes(delegate.library.read_bytes() + b"\0")
    assert "its delegate changed" in npuvet(*arguments, "--resume").stderr
