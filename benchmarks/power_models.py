"""The real models in which faults are planted, from $NPUVET_MODELS or else from Hugging Face."""

import json
import os
import shutil
import struct
import urllib.request
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from tests.planting import models
from tests.planting.device import Subject

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "npuvet-benchmarks")
HUB = "https://huggingface.co"
# Its layers act on each query alone, and so are convolutions of 1x1 over 10x10 queries.
DETR = """detr (float[1, 256, 10, 10] queries) => (float[1, 96, 10, 10] y) <float size = {640}>
{
    a = Conv(queries, bbox0_weight, bbox0_bias)
    first = Relu(a)
    b = Conv(first, bbox1_weight, bbox1_bias)
    second = Relu(b)
    corners = Conv(second, bbox2_weight, bbox2_bias)
    shares = Sigmoid(corners)
    boxes = Mul(shares, size)
    logits = Conv(queries, class_weight, class_bias)
    scores = Softmax<axis = 1>(logits)
    y = Concat<axis = 1>(boxes, scores)
}"""


class MissingError(Exception):
    """A model is not at hand."""


def at_hand(name, make=None):
    folders = [*filter(None, [os.environ.get("NPUVET_MODELS")]), CACHE]
    if found := next((path for each in folders if (path := Path(each, name)).exists()), None):
        return found
    if not make:
        raise MissingError(f"NPUVET_MODELS names no folder with {name}")
    CACHE.mkdir(parents=True, exist_ok=True)
    try:
        make(unfinished := CACHE / f"{name}.partial")
    except OSError as error:
        raise MissingError(f"{name} cannot be fetched: {error}") from None
    return unfinished.rename(CACHE / name)


def opened(repository, file):
    return urllib.request.urlopen(f"{HUB}/{repository}/resolve/main/{file}", timeout=300)


def download(repository, file, path):
    with opened(repository, file) as reply, path.open("wb") as copy:
        shutil.copyfileobj(reply, copy)


def minilm(name="model.onnx"):
    return at_hand(f"minilm_{name}", partial(download, "Xenova/all-MiniLM-L6-v2", f"onnx/{name}"))


def piper():
    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return at_hand("piper.onnx", partial(download, "rhasspy/piper-voices", file))


def halve_minilm(path):
    """As an export in float16 has it. A mask's fill stays finite, and an epsilon above 0."""
    model, limits = onnx.load(minilm()), np.finfo(np.float16)
    graph, (single, half) = model.graph, (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)
    attributes = [each for node in graph.node for each in node.attribute]
    for tensor in (*graph.initializer, *(each.t for each in attributes if each.HasField("t"))):
        if tensor.data_type == single:
            values = numpy_helper.to_array(tensor)
            values = np.sign(values) * np.clip(
                np.abs(values), limits.smallest_subnormal, limits.max
            )
            tensor.CopyFrom(numpy_helper.from_array(np.asarray(values, np.float16), tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == single:
            attribute.i = half
    for output in graph.output:
        output.type.tensor_type.elem_type = half
    del graph.value_info[:]
    path.write_bytes(model.SerializeToString())


def fetch_detr_heads(path):
    """The file is read only as far as the heads' weights, which are near its start."""
    names = {f"bbox{n}": f"bbox_predictor.layers.{n}" for n in range(3)}
    names["class"] = "class_labels_classifier"
    with opened("facebook/detr-resnet-50", "model.safetensors") as reply:
        table = json.loads(reply.read(*struct.unpack("<Q", reply.read(8))))
        entries = {
            f"{own}_{part}": table[f"{name}.{part}"]
            for own, name in names.items()
            for part in ("weight", "bias")
        }
        data = reply.read(max(entry["data_offsets"][1] for entry in entries.values()))
    model = onnx.parser.parse_model(models.HEADING + DETR)
    for name, entry in entries.items():
        shape = entry["shape"] + [1, 1] * name.endswith("weight")
        values = np.frombuffer(data[slice(*entry["data_offsets"])], "<f4").reshape(shape)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    path.write_bytes(model.SerializeToString())


ORT = "onnxruntime"
# Each is given a folder for what it writes.
SUBJECTS = {
    "minilm": lambda _: Subject(minilm(), ORT),
    "minilm-int8": lambda _: Subject(minilm("model_quantized.onnx"), ORT),
    "minilm-float16": lambda _: Subject(at_hand("minilm_model_fp16.onnx", halve_minilm), ORT),
    "minilm-bf16": lambda _: Subject(minilm(), ORT, "bf16"),
    "detr-heads": lambda _: Subject(at_hand("detr_heads.onnx", fetch_detr_heads), ORT, "fp16"),
    "resnet8-int8": lambda _: Subject(at_hand("pretrainedResnet_quant.tflite"), "litert-cpu"),
    "small-head": lambda folder: Subject(models.head(folder), ORT, "fp16"),
    "small-block": lambda folder: Subject(models.block(folder), ORT),
}
