"""npuvet under pytest: the device stays open, and each case is a test."""

import os

import pytest


@pytest.fixture(scope="session")
def npuvet_target(npuvet_target):
    """What `--npuvet-target` names, unless the variable TARGET does."""
    return os.environ.get("TARGET", npuvet_target)


@pytest.mark.npuvet_cases(pattern="^softmax/int8/")
def test_case(npuvet_device, case):
    npuvet_device.test_case(case)
