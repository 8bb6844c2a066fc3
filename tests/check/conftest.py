"""Fixtures that write a model, give a real runtime a fault, and run a command against that."""

import subprocess
from fnmatch import fnmatchcase

import pytest

from npuvet import NpuvetError
from npuvet.cli.app import application
from npuvet.formats.onnx import ops as onnx_ops
from npuvet.formats.tflite import ops as tflite_ops
from npuvet.link.device import Device
from npuvet.reference.runtimes import ReferenceRuntimes
from tests.check.faulty import written


@pytest.fixture(scope="session")
def _runtimes():
    runtimes = ReferenceRuntimes()
    yield runtimes
    ReferenceRuntimes.close(runtimes)


@pytest.fixture
def warm_runtimes(_runtimes, monkeypatch):
    """Starting the reference runtimes takes longer than checking a small model."""
    for module in ("npuvet.runner.board_runners", "npuvet.jobs.load.workload"):
        monkeypatch.setattr(f"{module}.ReferenceRuntimes", lambda: _runtimes)
    monkeypatch.setattr(_runtimes, "close", lambda: None)


@pytest.fixture
def model(tmp_path, warm_runtimes):
    return lambda *arguments, **weights: written(tmp_path / "model.onnx", *arguments, **weights)


@pytest.fixture
def borrow(monkeypatch):
    """Takes npuvet's own arithmetic away from these operators, as if they were unknown to it."""

    def forget(*kinds):
        for kind in kinds:
            rows = onnx_ops.BY_NAME if kind in onnx_ops.BY_NAME else tflite_ops.BY_NAME
            monkeypatch.delitem(rows, kind)

    return forget


@pytest.fixture
def plant(monkeypatch):
    """Changes each model on its way to the targets that match, in place of any earlier change."""
    submit = Device.submit

    def install(change, target="onnxruntime"):
        def changed(device, content, *runs, **options):
            is_hit = fnmatchcase(str(device.connection.target), target)
            submit(device, change(content) if is_hit else content, *runs, **options)

        monkeypatch.setattr(Device, "submit", changed)

    return install


@pytest.fixture
def alter(monkeypatch):
    """The same for the list of outputs that comes back from each run."""
    collect = Device.collect

    def install(change, target="onnxruntime"):
        def changed(device):
            outcome = collect(device)
            if fnmatchcase(str(device.connection.target), target):
                outcome.runs = list(map(change, outcome.runs))
            return outcome

        monkeypatch.setattr(Device, "collect", changed)

    return install


@pytest.fixture
def command(capfd, warm_runtimes):
    """Runs the command line in this process, where a planted fault acts."""

    def run(*arguments):
        words, status, error = list(map(str, arguments)), 0, ""
        try:
            application(words[0])(words, prog_name="npuvet")
        except SystemExit as ending:
            status = ending.code
        except NpuvetError as trouble:
            status, error = 2, str(trouble)
        said = capfd.readouterr()
        return subprocess.CompletedProcess(words, status, said.out, said.err + error)

    return run
