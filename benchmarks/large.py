"""The private memory that `check` needs for a generated model of 4 GiB, in each format."""

import sys
import tempfile
from pathlib import Path

from benchmarks.timing import private_megabytes
from tests.large_models import onnx_stack, tflite_stack

LAYERS, WIDTH = 16, 8192


def main():
    for stack in (onnx_stack, tflite_stack):
        with tempfile.TemporaryDirectory() as folder:
            path = stack(Path(folder), LAYERS, WIDTH)
            _, most, verdict = private_megabytes([sys.executable, "-m", "npuvet", "check", path])
            print(f"{path.name}: {verdict}")
            print(f"  at most {most:.0f} MB of private memory; the goal is 1,500", flush=True)


if __name__ == "__main__":
    main()
