import pytest

from tests.c.conftest import cortex_m  # noqa: F401
from tests.lab.conftest import boards, rack  # noqa: F401


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NPUVET_COMPILE_CACHE", str(tmp_path / "cache"))
    for variable in ("SDK_VERSION", "CC", "CFLAGS", "LDFLAGS", "LDLIBS"):
        monkeypatch.delenv(variable, raising=False)
