"""The commands that the release ran in `samples/`, and the facts of what a command leaves."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from tests.released import facts

SAMPLES = facts.HERE / "samples"
DEVICE = "given/device.py"
FAULTY = f"{DEVICE}:wrong=MUL,refuse=MAXIMUM,cpu=MINIMUM,crash=RELU"
ADD, SUB, MUL, MAXIMUM, MINIMUM = (
    f"{op}/int8/a=2x3/b=2x3" for op in ("add", "sub", "mul", "maximum", "minimum")
)
RELU = "relu/float32/input=4"
SMALLEST = "mul/int8/a=scalar/b=1"
BLOCK = "residual_block/int8/input=1x4x4x4"
KERNEL = "fully_connected/float32/input=2x3/units=4"

OPS = f"ops {ADD} {MUL} {MAXIMUM} {MINIMUM} {RELU} -t {FAULTY} -j 1 --shrink 0"
STALLING = f"ops {ADD} {MUL} {SUB} -t {FAULTY} -j 1 --shrink 0"
CHECK = f"check block/model.tflite --count 2 -t {DEVICE}:wrong=ADD"
SOAK = f"soak case/model.tflite -t {DEVICE}:slip=12 --threads 1 --runs 20 --count 2"
BENCH = f"bench block/model.tflite -t {DEVICE} --duration 0.2s --warmup 0 --threads 1"

# A step that has `--out` writes to its own name, and later steps read that.
STEPS = {
    "case": f"case {MUL} --out case",
    "onnx_case": f"case {RELU} --format onnx --out onnx_case",
    "block": f"case {BLOCK} --out block",
    "list": f"ops --list {ADD} {BLOCK}",
    "ops": f"{OPS} --out ops",
    "known": f"{OPS} --baseline ops/failures.csv --out known",
    "mended": f"{OPS} -t {DEVICE}:refuse=ADD --out mended",
    "grouped": f"ops {SMALLEST} -t {FAULTY} --out grouped",
    "untested": f"ops {MAXIMUM} -t {FAULTY}",
    "shrunk": f"shrink {SMALLEST} -t {FAULTY} --out shrunk",
    "outputs": f"run block/model.tflite -i block/inputs-1.npz -t {DEVICE} --raw --out outputs",
    "top": "run case/model.tflite -i case/inputs-1.npz --top 2",
    "check": f"{CHECK} --out check",
    "split": "split block/model.tflite --out split",
    "soak": f"{SOAK} --out soak",
    "bench": f"{BENCH} --out bench",
    "report": "report ops",
    "comparison": "report ops mended",
    "inspect": f"inspect block/model.tflite -t {DEVICE}:cpu=ADD",
    "inspect_onnx": "inspect onnx_case/model.onnx",
    "inspect_xmodel": "inspect given/model.xmodel",
    "inspect_nbg": "inspect given/model.nb",
    "inspect_c": "inspect given/network --reference onnx_case/model.onnx",
    "conform": f"conform {DEVICE}",
    "targets": "targets --python no-such-python",
    "simulator": "simulator given/simulator.whl",
    "first_spec": "kernel given/dense.cl --init --out first_spec.toml",
    "spec": "kernel given/dense.toml --list --shard 1/8",
    "function_spec": "kernel given/row_energy.toml --list --shard 1/4",
    "kernel": f"kernel given/dense.toml {KERNEL} --out kernel",
}
VARIABLES = {"NPUVET_SIMULATOR": "unpacked", "NPUVET_C_CACHE": "objects"}


def written(name):
    """The folder or file that a step writes, if any."""
    return STEPS[name].partition("--out ")[2]


def facts_of_step(name, folder, run):
    """Runs it in `folder`. `run` gives the exit status and stdout of an npuvet command."""
    status, said = run(*shlex.split(STEPS[name]), "--json")
    found = {f"{name}: exits with {status}", *facts.of_json(f"{name} --json", json.loads(said))}
    for path in (folder / name).rglob("*") if written(name) else ():
        if path.is_file():
            found |= _facts_of_file(path.relative_to(folder).as_posix(), path)
    return found


def _facts_of_file(subject, path):
    found = {f"{subject}: is written"}
    if path.suffix in (".json", ".jsonl"):
        text = path.read_text()
        for record in text.splitlines() if path.suffix == ".jsonl" else [text]:
            found |= facts.of_json(subject, json.loads(record))
    elif path.suffix == ".npz":
        with np.load(path) as arrays:
            found |= {
                f"{subject}: has {key}, {x.dtype}{list(x.shape)}" for key, x in arrays.items()
            }
    elif path.suffix == ".csv":
        rows = (line.split(",")[:2] for line in path.read_text().splitlines())
        found |= {f"{subject}: lists {','.join(row)}" for row in rows}
    return found


def stall_and_stop(folder, out, number=signal.SIGINT):
    """The exit status of `STALLING`, which gets this signal while its last case stalls."""
    command = [sys.executable, "-m", "npuvet", *shlex.split(STALLING), "--out", out]
    marker, journal = Path(folder, "stalled"), Path(folder, out, "results.jsonl")
    with subprocess.Popen(
        command,
        cwd=folder,
        env={**os.environ, "STALL": "SUB"},
        stdin=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # as if not under nohup
    ) as process:
        try:
            while not (marker.exists() and len(journal.read_text().splitlines()) == 2):
                assert process.poll() is None, "it ended without stalling"
                time.sleep(0.02)
            os.killpg(process.pid, number)
            return process.wait(60)
        finally:
            process.kill()
            marker.unlink(missing_ok=True)
