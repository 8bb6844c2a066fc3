"""Compares a soak with a bare C++ loop over the same VART runner, on a stand-in DPU of 1 ms."""

import os
import subprocess
import tempfile
from pathlib import Path

import npuvet
from benchmarks.timing import compare
from tests.xmodel import stand_in

THREADS, SECONDS, ROUNDS = 4, 3, 5


def main(folder):
    built, loop = stand_in.StandIn.build(folder), folder / "vart_loop"
    libraries = ("-lvart-runner", "-lxir", "-lunilog", "-lglog")
    source = Path(__file__).with_name("vart_loop.cpp")
    stand_in.finish(stand_in.compiler(source, loop, "-O2", *libraries))

    def soak():
        stress = npuvet.Stress(workers=THREADS, duration=SECONDS)
        done = npuvet.soak_models([device.model], stress=stress)
        assert done.ok
        return done.runs_per_second * done.tracks[0].batch

    def bare_loop():
        command = [loop, device.model, str(THREADS), str(SECONDS)]
        return float(subprocess.run(command, capture_output=True, check=True).stdout)

    for cores, batch in ((1, 1), (4, 1), (4, 3)):
        device = built.device(folder, cores=cores, batch=batch, milliseconds=1)
        os.environ.update(device.environment)
        title = f"{cores} cores, batch {batch}, frames a second of soak and of C++"
        compare(title, soak, bare_loop, "the goal is at least 0.9", ROUNDS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
