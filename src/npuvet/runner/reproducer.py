"""A folder that shows a failure to someone who has only NumPy and the runtime."""

from __future__ import annotations

import itertools
import json
import shutil
from importlib import resources
from pathlib import Path

from npuvet import device
from npuvet.device.opencl.plan import Plan
from npuvet.files import drafted
from npuvet.formats import tensor_files
from npuvet.link import ports
from npuvet.runner.case_files import case_files
from npuvet.runner.runner import Runner
from npuvet.runner.shrinker import Failure
from npuvet.version import __version__

FORMAT = 1
MANIFEST = "reproducer.json"


def write(folder: Path, failure: Failure, runner: Runner) -> None:
    """The case's own files, what the device gave, and a script. Settings stay out of its code."""
    trial, target = failure.trial, runner.target
    config, environment = runner.config, runner.environment
    manifest: dict[str, object] = {
        "format": FORMAT,
        "case": trial.case.id,
        "verdict": failure.result.verdict,
        "diagnosis": failure.result.diagnosis,
        "log": failure.result.log,
        "target": target.name,
        "options": dict(target.options),
        "versions": {"npuvet": __version__, **environment.versions},
        "hardware": environment.hardware,
    }
    if target.kind.needs_ports:
        manifest["outputs"] = ports.outputs(trial.model.content, target.format)
    scripts = resources.files("npuvet.device") / "scripts"
    parts = [(scripts / f"{name}.txt").read_text("utf-8") for name in ("main", target.kind.script)]
    names = [tensor.name for tensor in trial.built.graph.outputs]
    with drafted(folder) as draft:
        for name, content in case_files(trial.case, config).items():
            (draft / name).write_bytes(content)
        for number, outputs in enumerate(trial.outcome.runs, start=1):
            arrays = dict(
                zip(names, itertools.starmap(trial.model.output, enumerate(outputs)), strict=False)
            )
            tensor_files.write_archive(draft / f"actual-{number}.npz", arrays)
        if target.plugin:
            (draft / "target.py").write_text(target.plugin.source, "utf-8")
        if config.format.is_kernels:
            _add_launcher(draft, trial.model.content)
        (draft / "reproduce.py").write_text(parts[0].replace("# LOAD\n", parts[1]), "utf-8")
        (draft / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")


def _add_launcher(folder: Path, model: bytes) -> None:
    """OpenCL has no runtime that loads a model, so npuvet's own code for that goes along."""
    (folder / "kernel.cl").write_text(Plan.decode(model).source, "utf-8")
    root, copy = Path(device.__file__).parent, folder / "runner"
    (copy / "opencl").mkdir(parents=True, exist_ok=True)
    for name in ("__init__.py", "extras.py", "foreign.py", "target.py", "wire.py", "opencl/*.py"):
        for path in root.glob(name):
            shutil.copyfile(path, copy / path.relative_to(root))
