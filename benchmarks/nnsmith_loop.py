"""Runs NNSmith's own loop on ONNX Runtime, in its environment: FOLDER SECONDS SEED."""

import functools
import json
import sys
from pathlib import Path

import hydra
import onnx
import torch

# NNSmith is older than these two changes in the libraries.
torch.onnx.export = functools.partial(torch.onnx.export, dynamo=False)
onnx._serialize = lambda model: model.SerializeToString()


def main(folder, seconds, seed):
    from nnsmith.cli.fuzz import FuzzingLoop

    settings = ["model.type=onnx", "backend.type=onnxruntime", "mgen.max_nodes=10"]
    settings += [f"fuzz.root={folder}/found", f"fuzz.time={seconds}s", f"fuzz.seed={seed}"]
    with hydra.initialize_config_module("nnsmith.config", version_base=None):
        loop = FuzzingLoop(hydra.compose("main", settings))
    reports = []

    def keep(report):
        reports.append([report.symptom.value, report.log])
        return True  # so that no time goes to saving it

    loop.filters.append(keep)
    loop.run()
    record = {"graphs": loop.status.n_testcases, "reports": reports}
    Path(folder, "record.json").write_text(json.dumps(record))


if __name__ == "__main__":
    main(*sys.argv[1:])
