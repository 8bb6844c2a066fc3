import shutil

import numpy as np
import pytest

import npuvet
from tests import networks


@pytest.fixture(scope="session")
def originals(tmp_path_factory, delegate):
    """A model, an input for it, and the folders of a failed check and of a soak."""
    folder = tmp_path_factory.mktemp("originals")
    model = networks.classifier(folder).rename(folder / "m.tflite")
    np.save(folder / "x.npy", np.zeros((1, 12, 12, 3), np.int8))
    inputs, wrong = npuvet.Inputs(count=2), delegate(fault="truncate")
    npuvet.check_models([model], inputs, target=wrong, out=folder / "check")
    stress = npuvet.Stress(runs=20, workers=1)
    npuvet.soak_models([model], stress=stress, use_reference=False, out=folder / "soak")
    return folder


@pytest.fixture
def home(originals, tmp_path):
    return shutil.copytree(originals, tmp_path / "home")
