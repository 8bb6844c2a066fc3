"""Runs NNSmith's own loop on ONNX Runtime. It is for NNSmith's Python: FOLDER SECONDS."""

import functools
import json
import sys
import time
from pathlib import Path


def run(folder, seconds):
    import hydra
    import onnx
    import torch
    from nnsmith.cli.fuzz import FuzzingLoop

    # NNSmith is older than these two changes in the libraries.
    torch.onnx.export = functools.partial(torch.onnx.export, dynamo=False)
    onnx._serialize = lambda model: model.SerializeToString()

    settings = ["model.type=onnx", "backend.type=onnxruntime", "mgen.max_nodes=10", "fuzz.seed=1"]
    settings += [f"fuzz.root={folder}/found", f"fuzz.time={seconds}s"]
    with hydra.initialize_config_module("nnsmith.config", version_base=None):
        loop = FuzzingLoop(hydra.compose("main", settings))
    reports = []

    def keep(report):
        reports.append([report.symptom.value, report.log])
        return True  # so that no time goes to saving it

    loop.filters.append(keep)
    started = time.process_time()
    loop.run()
    cpu = time.process_time() - started
    record = {"graphs": loop.status.n_testcases, "reports": reports, "cpu": cpu}
    Path(folder, "record.json").write_text(json.dumps(record))


if __name__ == "__main__":
    run(*sys.argv[1:])
