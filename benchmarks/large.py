"""The private memory that `check` needs for a generated model of 4 GiB, in each format."""

import contextlib
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.large_models import onnx_stack, tflite_stack

LAYERS, WIDTH = 16, 8192


def private_megabytes(process):
    """What no file backs. The target has a process of its own, and these models need no other."""
    with contextlib.suppress(OSError):
        status = Path(f"/proc/{process.pid}/status").read_text()
        return sum(map(int, re.findall(r"(?:RssAnon|RssShmem|VmSwap):\s*(\d+)", status))) / 1024
    return 0


def main():
    for stack in (onnx_stack, tflite_stack):
        with tempfile.TemporaryDirectory() as folder:
            path, most = stack(Path(folder), LAYERS, WIDTH), 0
            command = [sys.executable, "-m", "npuvet", "check", path]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
                while process.poll() is None:
                    most = max(most, private_megabytes(process))
                    time.sleep(0.005)
                verdict = process.stdout.read().splitlines()[-1]
            print(f"{path.name}: {verdict}")
            print(f"  at most {most:.0f} MB of private memory; the goal is 1,500", flush=True)


if __name__ == "__main__":
    main()
