"""Graphs of ten ops on ONNX Runtime, by `npuvet fuzz` and by NNSmith, for the same time each.

NNSmith needs PyTorch, so it gets an environment of its own, which takes about 6 GB.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import venv
from collections import Counter
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).resolve().parent
ENVIRONMENT = HERE.parent / ".venv-nnsmith"
GOAL = 5


def nnsmith_python():
    python = ENVIRONMENT / "bin/python"
    if not (ENVIRONMENT / "installed").exists():
        venv.create(ENVIRONMENT, with_pip=True, symlinks=True)
        packages = ["nnsmith[torch,onnx]", f"onnxruntime=={version('onnxruntime')}"]
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        (ENVIRONMENT / "installed").touch()
    return python


def by_nnsmith(folder, seconds):
    """Its time starts once it has been imported and has learnt the runtime's ops."""
    program = [nnsmith_python(), "-I", HERE / "nnsmith_loop.py", folder, str(seconds)]
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
    subprocess.run(program, check=True, capture_output=True, cwd=folder, env=environment)
    record = json.loads(Path(folder, "record.json").read_text())
    errors = Counter(
        re.sub(r"[0-9]+|'.*'", "N", log.strip().splitlines()[-1])[:200]
        for symptom, log in record["reports"]
        if symptom != "inconsistency"
    )
    judged = record["graphs"] - errors.total()
    print(f"NNSmith: {judged:,} graphs judged in {record['cpu']:.0f} s of CPU time")
    print(f"  {len(record['reports']) - errors.total()} differ from PyTorch, and are not grouped")
    print("".join(f"  {count} times: {said}\n" for said, count in errors.most_common()), end="")
    return judged / seconds, judged / record["cpu"]


def by_npuvet(seconds):
    """Its time includes its start, its probes and its shrinking."""
    program = [sys.executable, "-m", "npuvet", "fuzz", "-t", "onnxruntime", "--size", "10"]
    before = sum(os.times()[2:4])
    done = subprocess.run([*program, "--for", f"{seconds}s", "--json"], capture_output=True)
    cpu, record = sum(os.times()[2:4]) - before, json.loads(done.stdout)
    judged = sum(record["counts"][verdict] for verdict in ("pass", "fail", "crash"))
    print(f"npuvet: {judged:,} graphs judged in {cpu:.0f} s of CPU time")
    for group in record["groups"]:
        print(f"  {len(group['cases'])} times: {group['shrunk']}")
    print("".join(f"  refused: {case}\n" for case in record["refused_together"]), end="")
    return judged / record["seconds"], judged / cpu


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.nnsmith", description=__doc__)
    parser.add_argument("--seconds", type=int, default=180)
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as folder:
        theirs, ours = by_nnsmith(folder, seconds), by_npuvet(seconds)
    for unit, a, b in zip(("second", "second of CPU time"), ours, theirs, strict=True):
        print(f"graphs a {unit}: npuvet {a:.1f}, NNSmith {b:.1f}, ratio {a / b:.2f}")
    print(f"the goal is {GOAL}")


if __name__ == "__main__":
    main()
