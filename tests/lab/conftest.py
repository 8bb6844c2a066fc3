import os

import pytest

from tests.lab.boards import SSHD, Rack


@pytest.fixture(scope="session")
def rack(tmp_path_factory):
    if not SSHD:
        pytest.skip("there is no sshd; .ci/run installs one")
    made = Rack(tmp_path_factory.mktemp("rack"))
    yield made
    made.close()


@pytest.fixture
def boards(rack, monkeypatch):
    """Three that are up, each with an empty home."""
    monkeypatch.setenv("PATH", str(rack.bin), prepend=os.pathsep)
    for board in rack.boards:
        board.reset()
    return rack.boards
