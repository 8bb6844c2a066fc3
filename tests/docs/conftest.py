from contextlib import ExitStack

import pytest

from tests.xmodel.conftest import built_stand_in, dpu  # noqa: F401


@pytest.fixture
def stack():
    with ExitStack() as made:
        yield made


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NPUVET_C_CACHE", str(tmp_path / ".objects"))
    for variable in ("CFLAGS", "LDFLAGS", "LDLIBS"):
        monkeypatch.delenv(variable, raising=False)
