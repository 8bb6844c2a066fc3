"""`npuvet compat stm32`, as a script would call it."""

import numpy as np
import pytest

from tests.c.folders import WEIGHTS, network
from tests.programs import npuvet

IMAGES = np.uint8(np.arange(160) * 89 % 256).reshape(10, 16)


def lay_out(place, images=IMAGES):
    for number, image in enumerate(images):
        (place / f"{number:02}.raw").write_bytes(image.tobytes())
    (results := place / "tvm_results.txt").write_text("stale")
    return results


def stm32(folder):
    results = lay_out(place := folder.parent)
    variables = {"MODEL_PATH": folder, "IMAGE_PATH": place, "BUILD_PATH": place}
    return npuvet("compat", "stm32", env={k: str(v) for k, v in variables.items()}), results


def command(folder, place):
    return npuvet("compat", "stm32", folder, "--images", place, "--build", place)


@pytest.mark.full
def test_a_float_network_gives_ten_lines(tmp_path):
    done, results = stm32(network(tmp_path, "tvm_stm32"))
    assert done.returncode == 0, done.stderr
    for line in (" Model name         : digits", "   O[0]  (2, 32, 1) 40 bytes, shape=(1,10,)"):
        assert line in done.stdout.splitlines()
    np.testing.assert_allclose(np.loadtxt(results), IMAGES / 255 @ WEIGHTS, rtol=1e-5, atol=1e-6)


@pytest.mark.full(but=["int8_t*"])
@pytest.mark.parametrize(("element", "zero"), [("int8_t", -64), ("uint8_t", 64)])
def test_inputs_are_rounded_and_clamped(element, zero, tmp_path):
    """The scale leaves 191 steps above the zero point, and a white pixel would take 256."""
    scales = {"IN_SCALE": "0x1p-8f", "IN_ZERO": zero, "OUT_SCALE": "0x1p-6f", "OUT_ZERO": zero + 64}
    results = lay_out(tmp_path)
    done = command(network(tmp_path, "tvm_stm32", ELEMENT=element, **scales), tmp_path)
    assert done.returncode == 0, done.stderr
    expected = np.rint(np.minimum(np.rint(IMAGES / 255 * 256), 191) / 256 @ WEIGHTS * 64) / 64 + 0
    assert results.read_text() == "".join("%g " * 10 % tuple(row) + "\n" for row in expected)


@pytest.mark.parametrize("size", [15, 17])
def test_an_image_of_another_size_is_refused(size, tmp_path):
    results = lay_out(tmp_path, [*IMAGES[:9], np.zeros(size, np.uint8)])
    done = command(network(tmp_path, "stai"), tmp_path)
    assert f"09.raw has {size} bytes, and the network takes 16" in done.stderr
    assert (done.returncode, results.exists()) == (2, False)


@pytest.mark.full
def test_a_failed_inference_fails_the_program(tmp_path):
    results = lay_out(tmp_path)
    done = command(network(tmp_path, "tvm_stm32", FAILS=1), tmp_path)
    assert (done.returncode, results.exists()) == (1, False)
    assert "run returned status 1: no such layer" in done.stdout
