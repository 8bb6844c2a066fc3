"""Pairs of models, made once, and a folder with them and their inputs for each test."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from npuvet.formats import reading
from tests.accuracy import models
from tests.check.conftest import _runtimes, alter, command, plant, warm_runtimes  # noqa: F401
from tests.programs import built_once


def _build(folder):
    np.save(folder / "images.npy", models.images(24))
    models.static(models.cnn(folder), folder / "qdq.onnx", models.images(24))
    quantized = models.residual(folder / "int8.tflite")
    models.in_float(quantized, folder / "float.tflite")
    (edge,) = reading.read_any(quantized).inputs
    stored = np.random.default_rng(0).integers(-128, 128, (24, 12, 12, 3), np.int8)
    np.save(folder / "stored.npy", stored)
    np.save(folder / "real.npy", np.float32(edge.real(stored)))


@pytest.fixture(autouse=True)
def folder(tmp_path_factory, tmp_path, monkeypatch, warm_runtimes):  # noqa: F811
    shutil.copytree(built_once(tmp_path_factory, "pairs", _build), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return Path()
