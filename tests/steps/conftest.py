from pathlib import Path

import pytest

from tests.lab.conftest import boards, rack  # noqa: F401

_FAULTY = Path(__file__).with_name("faulty.py")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def faulty():
    """The target that has a fault from a position on, for a model's format."""
    return lambda path, fault, at=0: f"{_FAULTY}:format={path.suffix[1:]},fault={fault},at={at}"
