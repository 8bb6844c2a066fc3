"""Made `facts/`, and all of `samples/` but `given/`, by running the release ee39a63.

Run it from the root of this checkout, with the Python of one in which that commit is installed:

    RELEASE/.venv/bin/python -m tests.released.record

Never run it on later code, and never edit what it wrote: a change that fails these tests breaks
a user. The files in `given/` are from `examples/` and from the tests' writers at that commit, but
for `device.py`, whose digest the stored runs hold.
"""

import json
import lzma
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import npuvet
from tests.released import facts, steps

_NOT_KEPT = ("unpacked", "objects", "split", "first_spec.toml", "__pycache__", "*.html")


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(steps.SAMPLES / "given", folder / "given")

        def run(*words):
            done = subprocess.run(
                [sys.executable, "-m", "npuvet", *words],
                cwd=folder,
                env={**os.environ, **steps.VARIABLES},
                stdout=subprocess.PIPE,
                text=True,
            )
            return done.returncode, done.stdout

        tree = subprocess.check_output([sys.executable, "-m", "tests.released.command_tree"])
        targets = json.loads(run(*steps.STEPS["targets"].split(), "--json")[1])["targets"]
        store("api", facts.of_package(npuvet, npuvet.__all__))
        store("commands", tree.decode().splitlines())
        store("targets", facts.of_targets(targets))
        for step in steps.STEPS:
            store(f"steps/{step}", steps.facts_of_step(step, folder, run))
        assert steps.stall_and_stop(folder, "interrupted") == 130
        shutil.rmtree(steps.SAMPLES)
        shutil.copytree(folder, steps.SAMPLES, ignore=shutil.ignore_patterns(*_NOT_KEPT))
    ids = "\n".join(sorted(npuvet.list_cases()))
    (facts.HERE / "facts/quick.txt.xz").write_bytes(lzma.compress(ids.encode(), preset=9))


def store(name, found):
    path = facts.HERE / "facts" / f"{name}.txt"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{fact}\n" for fact in sorted(found)))


if __name__ == "__main__":
    main()
