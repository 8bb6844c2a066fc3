"""Whose fault it is, the figures of the whole, their gates, and the inputs with their classes."""

import gc
import json
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

from npuvet import Gates, Inputs, NpuvetError, check_models, measure_accuracy
from npuvet.judge.scoring import Scorer, Scores
from npuvet.reference.inputs.loading import Loaded
from npuvet.reference.inputs.truth import Truth
from npuvet.store.reading import read_run
from tests.accuracy import models
from tests.check.faulty import Wrong, written

TFLITE = ("accuracy", "int8.tflite", "--reference", "float.tflite")
ONNX = ("accuracy", "qdq.onnx", "--reference", "cnn.onnx", "-i", "images.npy")
NAMES = ["ant", "Bee", "sea lion", "dog", "eel", "fox", "gnu"]


def classes(path):
    session = onnxruntime.InferenceSession(path)
    return [int(session.run(None, {"image": x[None]})[0].argmax()) for x in models.images(24)]


def test_it_ends_with_an_answer_and_its_folder_holds_the_same(command, folder):
    models.with_weights(folder / "int8.tflite", folder / "int8.tflite", 3, models.coarse)
    done = command(*TFLITE, "-i", "real.npy", "--json", "--out", "run")
    record = json.loads(done.stdout)
    assert (done.returncode, record["worst_op"], record["device_at_fault"]) == (0, 3, False)
    assert record["top1_agreement"] == 1 - record["overall"]["flipped"] / 24
    assert record["overall"]["snr_db"] < 25
    answer = done.stderr.partition("The device is not at fault")[2]
    assert "Op 3 loses most" in answer
    assert record["layers"][3]["name"] in answer
    saved = read_run(Path("run")).run
    assert (saved.worst_op, saved.top1_agreement) == (3, record["top1_agreement"])


def test_a_faulty_device_is_blamed_at_its_op(command, delegate):
    done = command(*TFLITE, "-i", "real.npy", "-t", delegate(fault="bias_tail"), "--json")
    record = json.loads(done.stdout)
    assert (done.returncode, record["device_at_fault"]) == (1, True)
    assert [layer["index"] for layer in record["layers"] if layer["is_wrong"]] == [0]
    assert min(record["layers"], key=lambda layer: layer["device_db"] or 999)["index"] == 0
    assert "The device is at fault: it is first wrong at op 0" in done.stderr


def test_a_device_that_is_wrong_only_among_other_ops_is_blamed(plant):
    wrong = Wrong("Relu", "$y = Mul($right, #1.1)", after="Add")
    plant(lambda content: content and wrong(content))
    run = measure_accuracy("cnn.onnx", "cnn.onnx", Inputs(files=["images.npy"]))
    assert (run.device_at_fault, [x.op_index for x in run.faults]) == (True, [6])


@pytest.mark.parametrize("is_once", [False, True])
def test_a_device_that_is_wrong_on_one_input_of_many_is_blamed(is_once, alter):
    np.save("images.npy", many := models.images(100))
    right = onnxruntime.InferenceSession("cnn.onnx").run(None, {"image": many[77:78]})[0]
    times = []

    def spoil(outputs):
        is_hit = outputs[0].shape == right.shape and np.allclose(outputs[0], right, 0, 1e-4)
        times.extend([1] * is_hit)
        return [-outputs[0]] if is_hit and (len(times) == 1 or not is_once) else outputs

    alter(spoil)
    run = measure_accuracy("cnn.onnx", "cnn.onnx", Inputs(files=["images.npy"]))
    assert (run.device_at_fault, run.exit_status) == (True, 1)
    assert [flip.input for flip in run.losses.overall.flips] == ["images-78"]


@pytest.mark.full
@pytest.mark.parametrize("status", [2, 1], ids=["refuses", "crashes"])
def test_the_quantization_is_measured_on_a_device_that_gives_nothing(status, command):
    load = "raise NotImplementedError" if status == 2 else "pass"
    Path("device.py").write_text(
        f"import os\nFORMATS = ['tflite']\nclass Model:\n  def __init__(*_): {load}\n"
        "  def run(*_): os.abort()\n"
    )
    done = command(*TFLITE, "-i", "real.npy", "-t", "device.py", "--json")
    record = json.loads(done.stdout)
    assert (done.returncode, record["device_at_fault"]) == (status, status == 1 or None)
    assert (record["top1_agreement"], record["quantization"]["inputs"]) == (None, 24)


def test_stored_values_real_values_and_images_are_the_same_inputs():
    Path("images").mkdir()
    for number, stored in enumerate(np.load("stored.npy")):
        Image.fromarray(np.uint8(stored.astype(int) + 128)).save(f"images/{number}.png")
    runs = [
        measure_accuracy("int8.tflite", "float.tflite", Inputs(files=[file], count=4))
        for file in ("real.npy", "stored.npy", "images")
    ]
    first, *others = (run.losses.quantization.snr_db for run in runs)
    assert others == pytest.approx([first, first], abs=1e-3)


def test_each_figure_is_gated_and_that_is_no_fault_of_the_device(command):
    Path("truth.txt").write_text("".join(f"{x}\n" for x in classes("cnn.onnx")))
    models.with_weights(Path("qdq.onnx"), Path("qdq.onnx"), last_product(), lambda x: -x)
    limits = ["--min-snr", 10, "--min-cosine", 0.9, "--min-top1", "90%", "--min-top5", 0.9]
    limits += ["--min-accuracy", 90, "--max-flipped", 3, "--truth", "truth.txt"]
    done = command(*ONNX, *limits, "--json")
    record = json.loads(done.stdout)
    assert (done.returncode, record["device_at_fault"]) == (1, False)
    (gated,) = record["unexpected"]
    assert (gated["reason"], len(gated["diagnosis"].splitlines())) == ("below-gate", 6)
    assert record["overall"]["reference_accuracy"] == 1
    assert command("accuracy", "cnn.onnx", *ONNX[2:], *limits).returncode == 0


def last_product():
    return next(n for n, x in enumerate(onnx.load("qdq.onnx").graph.node) if x.op_type == "MatMul")


def test_check_gates_against_the_models_own_reference_and_the_classes(command):
    right = classes("cnn.onnx")
    for number, (image, own) in enumerate(zip(models.images(8), right, strict=False)):
        place = Path("sorted", NAMES[own if number else own - 1].replace(" ", "_"))
        place.mkdir(parents=True, exist_ok=True)
        np.save(place / f"{number}.npy", image)
    Path("labels.txt").write_text("\n".join(NAMES))
    words = ["check", "cnn.onnx", "-i", "sorted", "--labels", "labels.txt", "--ops", "0"]
    done = command(*words, "--min-accuracy", "85%", "--min-snr", 100)
    assert (done.returncode, "device 87.50%" in done.stdout) == (0, True)
    done = command(*words, "--min-accuracy", "90%")
    assert (done.returncode, "accuracy is 87.50%, and must be" in done.stdout) == (1, True)
    with pytest.raises(NpuvetError, match="needs the right classes"):
        check_models(["cnn.onnx"], gates=Gates(min_accuracy=0.5), ops=[0])


@pytest.mark.parametrize(
    "text",
    [
        "2\n0\n",
        "\ufeffSea_Lion\r\n\r\nant\r\n",
        "b.JPEG 0\na.png 2\n",
        'file,label\n"x/a.png","sea lion"\n,\nb,ant\n',
        "y\\a.png\t5\nx/a.png\t2\nb.png ant\nc.png 1",
    ],
)
def test_classes_are_read_as_users_write_them(text):
    Path("truth.txt").write_bytes(text.encode())
    Path("labels.txt").write_text("\n".join(NAMES))
    truth = Truth(Inputs(files=["x"], truth="truth.txt", labels="labels.txt"), 7)
    given = [Loaded(name, (), Path(f"x/{name}.png")) for name in "ab"]
    assert [truth.of(*each) for each in enumerate(given)] == [2, 0]


@pytest.mark.parametrize(
    ("names", "found"),
    [(["b", "a", "C"], [2, 1, 0]), (["2", "0"], [2, 0]), (["a", "b"], [None, None])],
)
def test_folders_are_classes_by_their_numbers_or_in_order(names, found):
    for name in names:
        Path("set", name).mkdir(parents=True)
    truth = Truth(Inputs(files=["set"]), 3)
    assert [truth.of(0, Loaded("1", (), Path("set", x, "1.png"))) for x in names] == found
    assert bool(truth.doubt) == (None in found)


@pytest.mark.parametrize(
    ("truth", "words", "said"),
    [
        ("1\n" * 25, [], "has 25 classes, and there are 24 inputs"),
        ("1\n" * 23, [], "no class for input 24"),
        ("1\n7\n", [], "line 2: '7' gives no class"),
        ("", ["--min-accuracy", "50%"], "needs the right classes"),
        ("", ["--min-top1", "150%"], "from 0 to 100%"),
        ("", ["--reference", "float.tflite"], "has the shape of none of the source's inputs"),
    ],
)
def test_a_mistake_is_named_before_any_work(truth, words, said, command):
    Path("truth.txt").write_text(truth)
    done = command(*ONNX, *["--truth", "truth.txt"] * bool(truth), *words)
    assert (done.returncode, done.stdout) == (2, "")
    assert said in done.stderr


def test_ties_and_nans_do_not_agree_by_chance():
    scorer, wanted = Scorer(Scores(0, 8, True)), np.arange(8.0)[::-1]
    scorer.add("nan", [np.full(8, np.nan)], [wanted], 0)
    scorer.add("flat", [np.zeros(8)], [wanted[::-1]], 7)
    scorer.add("second", [np.array([5.0, 9, 0, 0, 0, 0, 0, 0])], [wanted], 0)
    found = scorer.likeness()
    assert (found.top1, found.top5, found.accuracy, found.flipped) == (0, 1 / 3, 0, 3)
    assert Gates(min_snr=-50).ruling(found).verdict == "fail"


@pytest.mark.full
def test_memory_does_not_grow_with_the_inputs(folder, request):
    gc.disable()  # or the peak would depend on when it runs
    request.addfinalizer(gc.enable)
    path = written(folder / "wide.onnx", "(float[1, 8192] x) => (float[1, 8192] y) { y = Relu(x) }")
    peaks = []
    for count in (1000, 2000):  # either is several whole batches
        np.save("many.npy", models.images(count, (8192,)))
        tracemalloc.start()
        measure_accuracy(path, path, "many.npy")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 1000 * 8192 * 4 / 10


HEADS = """(float[1, 8] x) => (int64[1] label, float[1, 4] boxes, float[1, 5] out)
<float far = {640}> {
    near = MatMul(x, w1)
    boxes = Mul(near, far)
    out = MatMul(x, w2)
    label = ArgMax<axis = 1, keepdims = 0>(out)
}"""


def test_a_small_output_that_is_wrong_on_one_input_is_not_drowned_by_a_large_one(folder, alter):
    source = written(folder / "heads.onnx", HEADS, w1=(8, 4), w2=(8, 5))
    x = models.images(60, (8,))
    right = onnxruntime.InferenceSession(source).run(None, {"x": x[41:42]})[2]

    def spoil(outputs):
        if len(outputs) != 3:
            return outputs
        is_hit = np.array_equal(outputs[2], right)
        return [outputs[0], outputs[1], outputs[2] * np.float32(1 + 1e-4 * is_hit)]

    alter(spoil)
    run = measure_accuracy(source, source, Inputs(arrays=x, scores="out"))
    assert (run.device_at_fault, run.losses.overall.scores) == (True, "out")
    assert len(run.losses.overall.snr_by_output) == 2
    with pytest.raises(NpuvetError, match="names no output with rows"):
        measure_accuracy(source, source, Inputs(arrays=x, scores="label"))


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Slice(x, last, before, zero, last)",
        "n = ArgMax<axis = 1, keepdims = 0>(x) y = Gather(x, n)",
        "y = Softmax<axis = 0>(x)",
    ],
)
def test_inputs_stay_apart_in_an_op_along_the_first_axis(nodes, folder):
    numbers = {"last": -1, "before": -9, "zero": 0}
    constants = {name: np.int64([value]) for name, value in numbers.items()}
    text = f"(float[3, 3] x) => (float[3, 3] y) {{ {nodes} }}"
    path = written(folder / "axis.onnx", text, **constants)
    assert measure_accuracy(path, path, models.images(12, (3, 3))).losses.device.snr_db > 120


def test_a_changed_truth_is_not_resumed_and_a_gate_with_no_reference_fails(folder):
    def check(**options):
        inputs = Inputs(files="images.npy", count=2, truth="truth.txt")
        return check_models("cnn.onnx", inputs, ops=0, out="run", **options)

    Path("truth.txt").write_text("1\n2\n")
    check()
    Path("truth.txt").write_text("1\n3\n")
    with pytest.raises(NpuvetError, match="cannot resume"):
        check(resume=True)
    text = "(float[2, 99] x) => (float[2, 99] y) { r = RandomUniformLike(x) y = Add(x, r) }"
    run = check_models(written(folder / "random.onnx", text), gates=Gates(min_snr=1))
    assert [result.reason for result in run.unexpected] == ["below-gate"]
