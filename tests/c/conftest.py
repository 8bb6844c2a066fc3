import shutil

import pytest

from tests.c import folders
from tests.programs import device


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("objects")


@pytest.fixture(autouse=True)
def plain_environment(cache, monkeypatch):
    monkeypatch.setenv("NPUVET_C_CACHE", str(cache))
    for variable in ("CC", "CFLAGS", "LDFLAGS", "LDLIBS"):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def cortex_m():
    for program in ("arm-none-eabi-gcc", "qemu-system-arm"):
        if not shutil.which(program):
            pytest.skip(f"there is no {program}; .ci/packages lists the packages")
    return "cortex-m"


@pytest.fixture(params=["c", "cortex-m"])
def target(request):
    return request.getfixturevalue("cortex_m") if request.param == "cortex-m" else "c"


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return folders.source(tmp_path_factory.mktemp("source"))


@pytest.fixture(scope="module")
def trial():
    """Runs a model in an agent that the tests share, since starting one takes longer than a run."""
    with device("c") as host, device("cortex-m") as chip:
        yield lambda model, target, *starts: folders.run_on(
            chip if target.startswith("cortex-m") else host, model, *starts
        )
