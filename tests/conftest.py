"""Fixtures for all tests: the test delegate, a board's Python, a browser, and no skips in CI."""

import importlib.util
import os
import shutil
import subprocess
import sys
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
    return _named("NPUVET_BOARD_PYTHON", "Python with tflite-runtime")


def _named(variable, what):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} names no {what}; .ci/run makes one")
    return os.environ[variable]


@pytest.fixture(scope="session", autouse=True)
def compile_cache(tmp_path_factory):
    """Or the tests would fill the user's own, and take results from it."""
    os.environ["NPUVET_COMPILE_CACHE"] = str(tmp_path_factory.mktemp("compiled"))


@pytest.fixture(scope="session")
def tool_chain():
    """The Python that has the compiler of a target."""

    def python(name):
        if name == "tosa":
            return _named("NPUVET_TOSA_PYTHON", "Python with the extra tosa-vulkan")
        module = {"vela": "ethosu"}.get(name, name)
        if name in ("tvm", "iree", "vela") and not importlib.util.find_spec(module):
            pytest.skip(f"the extra {name} is missing; .ci/run installs it")
        return sys.executable

    return python


@pytest.fixture(scope="session")
def provider_python():
    return _named("NPUVET_PROVIDER_PYTHON", "Python with onnxruntime-openvino")


@pytest.fixture(scope="session")
def emulator():
    return _named("NPUVET_EMULATOR", "folder of `npuvet emulator iree-base-runtime`")


@pytest.fixture
def lavapipe(monkeypatch):
    folder = _named("NPUVET_VULKAN", "conda folder with lavapipe")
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
