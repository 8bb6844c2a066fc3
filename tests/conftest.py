"""Fixtures for all tests: the test delegate, a board's Python, a browser, and no skips in CI."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.nbg.graphs import nbg_add, nbg_conv, simulator_folder  # noqa: F401
from tests.programs import Delegate, built_once
from tests.tiers import pytest_collection_modifyitems, pytest_configure  # noqa: F401

# Or each process that a test starts spends a tenth of a second on threads that it never uses.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("NPUVET_NO_SKIPS"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def delegate(tmp_path_factory):
    name = "libtest_delegate.so"
    sources = sorted((Path(__file__).parent / "delegate").glob("*.c"))
    flags = ["-std=c11", "-O2", "-Wall", "-Wextra", "-shared", "-fPIC"]
    command = [os.environ.get("CC", "cc"), *flags, *sources, "-lm", "-o", name]
    folder = built_once(
        tmp_path_factory, "delegate", lambda x: subprocess.check_call(command, cwd=x)
    )
    return Delegate(folder / name)


@pytest.fixture(scope="session")
def board_python():
    python = os.environ.get("NPUVET_BOARD_PYTHON")
    if not python:
        pytest.skip("NPUVET_BOARD_PYTHON names no Python with tflite-runtime; .ci/run makes one")
    return python


@pytest.fixture
def lavapipe(monkeypatch):
    folder = os.environ.get("NPUVET_VULKAN")
    if not folder:
        pytest.skip("NPUVET_VULKAN names no conda folder with lavapipe; .ci/run makes one")
    (driver,) = Path(folder, "share/vulkan/icd.d").glob("lvp_icd*.json")
    monkeypatch.setenv("VK_ICD_FILENAMES", str(driver))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(Path(folder, "lib")), prepend=os.pathsep)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which(os.environ.get("NPUVET_BROWSER", "chromium"))
    if not program:
        pytest.skip("there is no chromium, and NPUVET_BROWSER names none; .ci/run installs one")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
