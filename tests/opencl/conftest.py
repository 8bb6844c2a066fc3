"""Agents that all these tests share, since each new one must build its kernels again."""

import shutil

import pytest

from npuvet import NpuvetError
from tests.programs import device


@pytest.fixture(scope="session")
def opencl():
    pytest.importorskip("pyopencl")
    with device("opencl") as found:
        try:
            found.start(only_probe=True)
        except NpuvetError as error:
            pytest.skip(f"{error} .ci/run installs PoCL")


@pytest.fixture(scope="session")
def pocl(opencl):
    """The spec is the host's business, so one agent serves them all."""
    with device("opencl:platform=portable,spec=any") as found:
        yield found


@pytest.fixture(scope="session")
def oclgrind(opencl):
    if not shutil.which("oclgrind"):
        pytest.skip("there is no oclgrind; .ci/run installs it")
    with device("opencl:platform=portable,spec=any,oclgrind=yes") as found:
        yield found
