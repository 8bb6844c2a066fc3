"""`run` takes each kind of file as the model needs it, or says what it expected."""

import json

import numpy as np
import onnx
import pytest
from PIL import Image

import npuvet
from npuvet import Inputs, NpuvetError
from tests import networks, programs


def echo(folder, dtype, shape):
    """A model that gives its input back."""
    path = networks.of_case(folder, f"reshape/{dtype}/input={shape}/shape={shape}")
    return path, npuvet.inspect_model(path).inputs[0]


def outputs(model, *files, raw=True, **options):
    inference = npuvet.run_model(
        model, Inputs(files=files, **options), raw=raw, target="litert-ref"
    )
    return {each.name: next(iter(each.arrays.values())) for each in inference.outputs}


def test_floats_are_quantized_with_rounding_and_clamping(tmp_path):
    model, info = echo(tmp_path, "int8", "1x4")
    steps = np.array([0.4, -0.6, 999, -np.inf])
    np.save(tmp_path / "x.npy", steps * info.scale)
    wanted = [info.zero_point, info.zero_point - 1, 127, -128]
    assert outputs(model, tmp_path / "x.npy")["x"].tolist() == [wanted]
    real = outputs(model, tmp_path / "x.npy", raw=False)["x"]
    assert real.dtype == np.float32
    assert np.allclose(real, (np.array([wanted]) - info.zero_point) * info.scale)


def test_a_folder_of_each_kind_of_file_runs_in_natural_order(tmp_path):
    model, _ = echo(tmp_path, "uint8", "1x2x2x3")
    x, folder = np.arange(12, dtype=np.uint8).reshape(1, 2, 2, 3), tmp_path / "inputs"
    folder.mkdir()
    x.tofile(folder / "10.BIN")
    np.save(folder / "2.npy", np.asfortranarray(x[0]))
    np.savez(folder / "3.npz", np.concatenate([x, x]))
    Image.fromarray(x[0]).save(folder / "4.png")
    (folder / "5.pb").write_bytes(onnx.numpy_helper.from_array(x).SerializeToString())
    for stray in ("README.md", "._4.png"):
        (folder / stray).write_text("not an input")
    found = outputs(model, folder)
    assert list(found) == ["2", "3-1", "3-2", "4", "5", "10"]
    assert all((each == x).all() for each in found.values())


@pytest.mark.parametrize(("shape", "order"), [("1x2x6x3", (0, 1, 2)), ("1x3x2x6", (2, 0, 1))])
def test_an_image_is_turned_resized_laid_out_and_normalized(tmp_path, shape, order):
    model, _ = echo(tmp_path, "float32", shape)
    pixels = np.zeros((24, 8, 3), np.uint8) + np.uint8([10, 20, 30])
    pixels[:12] *= 2
    exif = Image.Exif()
    exif[274] = 8  # its top is the left side
    Image.fromarray(pixels).save(tmp_path / "x.png", exif=exif)
    found = outputs(model, tmp_path / "x.png", mean=[10, 20, 30], std=[10])["x"][0]
    found = found.transpose(np.argsort(order))
    assert (found[:, 0].tolist(), found[:, -1].tolist()) == ([[1, 2, 3]] * 2, [[0, 0, 0]] * 2)


def test_pixels_fill_an_int8_input_unless_they_are_normalized(tmp_path):
    model, _ = echo(tmp_path, "int8", "1x1x2x1")
    Image.fromarray(np.uint16([[0, 65535]])).save(tmp_path / "x.png")
    assert outputs(model, tmp_path / "x.png")["x"].ravel().tolist() == [-128, 127]


def test_several_inputs_by_order_name_archive_or_test_data(tmp_path):
    model = networks.of_case(tmp_path, "sub/float32/a=2/b=2")
    a, b = np.float32([5, 7]), np.float32([1, 2])
    np.save(tmp_path / "a.npy", a)
    np.save(tmp_path / "b.npy", b)
    np.savez(tmp_path / "both.npz", input1=b, input0=a)
    (data := tmp_path / "data/test_data_set_0").mkdir(parents=True)
    for name, values in {"input_0": a, "input_1": b, "output_0": a - b}.items():
        (data / f"{name}.pb").write_bytes(onnx.numpy_helper.from_array(values).SerializeToString())
    for files in (
        [tmp_path / "a.npy", tmp_path / "b.npy"],
        [f"input1={tmp_path}/b.npy", f"0={tmp_path}/a.npy"],
        [tmp_path / "both.npz"],
        [data.parent],
    ):
        assert [each.tolist() for each in outputs(model, *files).values()] == [[4, 5]]
    check = npuvet.check_models([model], Inputs(files=[data.parent]), expect=[data.parent])
    assert check.models[0].wholes[1].verdict == "pass"
    with pytest.raises(NpuvetError, match="the model has 2 inputs"):
        outputs(model, tmp_path / "a.npy")


def test_free_axes_come_from_the_inputs_or_an_option(tmp_path):
    model = networks.encoder(tmp_path)
    np.ones((2, 3), np.int64).tofile(raw := tmp_path / "x.bin")
    np.save(tmp_path / "x.npy", np.ones((1, 5), np.int32))

    def shape(file, **options):
        return (
            npuvet.run_model(model, Inputs(files=[file] * 2, **options))
            .outputs[0]
            .arrays["out"]
            .shape
        )

    assert shape(tmp_path / "x.npy") == (1, 5, 16)
    assert shape(raw, shapes={"": (2, 3)}) == (2, 3, 16)
    with pytest.raises(NpuvetError, match="give --shape"):
        shape(raw)


def test_a_tflite_model_is_resized(tmp_path):
    def free_batch(model):
        model.subgraphs[0].tensors[0].shapeSignature = [-1, 8]

    model = networks.of_case(tmp_path, "fully_connected/float32/input=1x8/units=3")
    np.save(tmp_path / "x.npy", np.ones((5, 8), ">f8"))
    assert outputs(networks.edited(model, free_batch), tmp_path / "x.npy")["x"].shape == (5, 3)
    assert npuvet.check_models([model], Inputs(shapes={"": (5, 8)})).ok
    with pytest.raises(NpuvetError, match="cannot resize"):
        npuvet.run_model(model, Inputs(files=[tmp_path / "x.npy"]), target="tflite-micro")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.bin", b"12345", r"5 bytes, and as raw data input0 takes 4: int8\[1, 4\]"),
        ("x.npy", np.zeros((1, 5), np.int8), r"shape is \[1, 5\], and input0 is int8\[1, 4\]"),
        ("x.npy", np.zeros((1, 4), np.uint8), "it holds uint8, and input0 is int8"),
        ("x.npy", np.full((1, 4), np.nan), "NaN"),
        ("x.npy", np.array([None] * 4), "not a whole .npy file of numbers"),
        ("x.npy", b"", "not a whole .npy"),
        ("x.npz", b"PK\x03\x04 cut", "not a whole .npz"),
        ("x.csv", b"1,2\n", "it is text"),
        ("x.png", b"no image", "not a whole image"),
        ("x.pb", b"\xff\xff", "not an ONNX tensor"),
    ],
)
def test_a_wrong_file_is_refused(tmp_path, name, content, message):
    model, _ = echo(tmp_path, "int8", "1x4")
    path = tmp_path / name
    path.write_bytes(content) if isinstance(content, bytes) else np.save(path, content)
    with pytest.raises(NpuvetError, match=message):
        outputs(model, path)


@pytest.mark.full
@pytest.mark.parametrize(
    "labels", ["a\nb c\nd\n", "\ufeffa\r\n\r\nb c \r\nd", "2: d\n0  a\n1\tb c\n"]
)
def test_top_scores_with_labels(tmp_path, labels):
    model, _ = echo(tmp_path, "float32", "1x3")
    np.save(tmp_path / "x.npy", np.float32([[2, 3, 1]]))
    (tmp_path / "labels").write_bytes(labels.encode())
    options = ["-t", "litert-ref", "--labels", "labels", "--top", 2, "--json"]
    done = programs.npuvet("run", model, "-i", "x.npy", *options, cwd=tmp_path)
    (top,) = json.loads(done.stdout)["outputs"][0]["outputs"][0]["top"]
    assert [(each["label"], each["score"]) for each in top] == [("b c", 3), ("a", 2)]


@pytest.mark.full
def test_text_files_too_few_labels_and_a_crash(tmp_path, delegate):
    def run(*arguments):
        return programs.npuvet("run", model, "-i", "x.npy", *arguments, cwd=tmp_path)

    model = networks.of_case(tmp_path, "fully_connected/float32/input=2x8/units=3")
    np.save(tmp_path / "x.npy", np.arange(16.0).reshape(2, 8))
    assert run("--out", "text", "--text").returncode == run("--out", "arrays").returncode == 0
    (saved,) = np.load(tmp_path / "arrays/x.npz").values()
    assert (np.loadtxt(tmp_path / "text/x.txt", np.float32) == saved).all()
    assert "already holds" in run("--out", "text").stderr
    (tmp_path / "labels").write_text("a\nb\n")
    assert "there are 2 labels" in run("--labels", "labels").stderr
    assert "fell back" in run("-t", delegate(take="none")).stderr
    crashed = run("-t", delegate(crash_at=3))
    assert (crashed.returncode, "SIGSEGV" in crashed.stderr) == (1, True)
