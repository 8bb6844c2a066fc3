"""Language models as their usual exporters write them, each made once in a Python of its own."""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.power_models import CACHE, at_hand, download

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_TORCH = "torch==2.13.0"
# optimum needs transformers 4, and the other two need 5.
_PACKAGES = {
    "optimum": ["optimum-onnx[onnxruntime]==0.1.0"],
    "others": [
        "onnxruntime-genai==0.18.0",
        "onnx",
        "onnx-ir",
        "litert-torch==0.10.0",
        "tensorflow-cpu",
    ],
}


def _run(tools, module, *words):
    python = CACHE / f"python-{tools}/bin/python"
    if not (installed := python.with_name("installed")).exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
        subprocess.run(
            [python, "-m", "pip", "install", "-q", _TORCH, *_PACKAGES[tools]], check=True
        )
        installed.touch()
    subprocess.run([python, "-m", module, *words], check=True, capture_output=True)


def _by_optimum(name, task):
    def export(folder):
        _run("optimum", "optimum.exporters.onnx", "-m", name, "--task", task, folder)

    return at_hand(name.partition("/")[2], export)


def distilgpt2():
    return _by_optimum("distilbert/distilgpt2", "text-generation-with-past") / "model.onnx"


def whisper():
    folder = _by_optimum("openai/whisper-tiny", "automatic-speech-recognition-with-past")
    return folder / "decoder_model_merged.onnx"


def smollm2_int4():
    def export(folder):
        with tempfile.TemporaryDirectory() as cache:
            words = ["-m", SMOL, "-o", folder, "-p", "int4", "-e", "cpu", "-c", cache]
            words += ["--extra_options", "hf_token=false"]
            _run("others", "onnxruntime_genai.models.builder", *words)

    return at_hand("smollm2-int4", export) / "model.onnx"


def smollm2_litert():
    def export(folder):
        folder.mkdir(exist_ok=True)
        download(SMOL, "tokenizer.json", folder / "tokenizer.json")
        with tempfile.TemporaryDirectory() as source:
            download(SMOL, "model.safetensors", Path(source, "model.safetensors"))
            words = ["--checkpoint_path", source, "--output_path", folder, "--mask_as_input=true"]
            words += ["--prefill_seq_lens", "8", "--kv_cache_max_len", "128"]
            _run("others", "litert_torch.generative.examples.smollm.convert_v2_to_tflite", *words)

    return next(at_hand("smollm2-litert", export).glob("*.tflite"))
