"""A folder that shows a failure to someone who has only NumPy and the runtime."""

from __future__ import annotations

import itertools
import json
from importlib import resources
from pathlib import Path

from npuvet import device
from npuvet.device.opencl.plan import Plan
from npuvet.files import drafted, write_tree
from npuvet.formats import tensor_files
from npuvet.link import ports
from npuvet.runner.case_files import case_files
from npuvet.runner.runner import Runner
from npuvet.runner.shrinker import Failure
from npuvet.version import __version__

FORMAT = 1
MANIFEST = "reproducer.json"

_FOR_KERNELS = (
    "opencl/*.py",
    "__init__.py",
    "extras.py",
    "foreign.py",
    "profile.py",
    "target.py",
    "wire.py",
)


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
        "runs": target.kind.runs,
        "versions": {"npuvet": __version__, **environment.versions},
        "hardware": environment.hardware,
    }
    if target.kind.needs_ports:
        manifest["inputs"], manifest["outputs"] = ports.of(trial.model.content, target.format)
    script = "compiled" if target.compiles else target.kind.script
    scripts = resources.files("npuvet.device") / "scripts"
    parts = [(scripts / f"{name}.txt").read_text("utf-8") for name in ("main", script)]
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
            (draft / "kernel.cl").write_text(Plan.decode(trial.model.content).source, "utf-8")
            _add_runner(draft, *_FOR_KERNELS)
        if compilation := trial.outcome.compilation:
            write_tree(draft / "compiler", compilation.files)
            if compilation.content:
                (draft / "compiled.bin").write_bytes(compilation.content)
            _add_runner(draft, "**/*.py")
        (draft / "reproduce.py").write_text(parts[0].replace("# LOAD\n", parts[1]), "utf-8")
        (draft / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")


def _add_runner(folder: Path, *patterns: str) -> None:
    """Where no one call of a runtime loads a model, npuvet's own code for that goes along."""
    root = Path(device.__file__).parent
    paths = (path for pattern in patterns for path in root.glob(pattern))
    write_tree(folder / "runner", {str(x.relative_to(root)): x.read_bytes() for x in paths})
