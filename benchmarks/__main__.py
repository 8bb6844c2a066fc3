"""Runs the benchmarks that are named, or all of them, each in a process of its own."""

import argparse
import os
import platform
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

NAMES = (
    *("startup", "quick", "load", "vart", "opencl", "boards", "polygraphy", "shrink", "check"),
    *("models", "exact_share", "power", "fuzz_power", "nnsmith", "packing", "steps", "large"),
    *("accuracy", "gate", "under_pytest", "teflon", "release", "tests"),
)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    names = parser.parse_args().names or NAMES
    if unknown := set(names) - set(NAMES):
        parser.error(f"there is no benchmark {min(unknown)!r}. Choose from {', '.join(NAMES)}.")
    versions = (f"{name} {version(name)}" for name in ("npuvet", "numpy", "ai-edge-litert"))
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {', '.join(versions)}")
    root, broken = Path(__file__).parents[1], []
    # As an installed package has it, even where Python is set to keep no bytecode.
    subprocess.run([sys.executable, "-m", "compileall", "-q", root / "src"], check=True)
    for name in names:
        print(f"\n== {name}", flush=True)
        started = time.monotonic()
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], cwd=root).returncode:
            broken.append(name)
        print(f"({time.monotonic() - started:.0f} s)")
    if broken:
        sys.exit(f"These failed: {', '.join(broken)}. Some need what .ci/apt installs.")


if __name__ == "__main__":
    main()
