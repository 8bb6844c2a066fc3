import shutil

import pytest

from tests import programs
from tests.opencl.conftest import opencl  # noqa: F401
from tests.released import steps


@pytest.fixture
def samples(tmp_path, monkeypatch):
    """A copy of the stored files, as the current folder."""
    folder = shutil.copytree(steps.SAMPLES, tmp_path / "samples")
    monkeypatch.chdir(folder)
    for name, value in steps.VARIABLES.items():
        monkeypatch.setenv(name, value)
    return folder


@pytest.fixture
def command(samples):
    """Runs an npuvet command among the samples."""
    return lambda line, **env: programs.npuvet(*line.split(), cwd=samples, env=env)
