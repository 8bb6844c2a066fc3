"""The stand-in DPU, as fixtures."""

import pytest

from tests.programs import built_once
from tests.xmodel import stand_in


@pytest.fixture(scope="session")
def built_stand_in(tmp_path_factory):
    if not stand_in.is_installed():
        pytest.skip("Debian's VART packages are not installed; .ci/apt installs them")
    return stand_in.StandIn(built_once(tmp_path_factory, "stand_in", stand_in.StandIn.build))


@pytest.fixture
def dpu(built_stand_in, tmp_path_factory, monkeypatch):
    """As in `dpu(batch=3, fault="flip")`. Processes that start after the call find that DPU."""

    def plug_in(**settings):
        device = built_stand_in.device(tmp_path_factory.mktemp("dpu"), **settings)
        for name, value in device.environment.items():
            monkeypatch.setenv(name, value)
        return device

    return plug_in
