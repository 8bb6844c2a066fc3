"""Proves a neural-network accelerator right or wrong against exact arithmetic.

The names below are the whole public API. They load on first use, so that the command starts fast.
"""

import importlib
from typing import TYPE_CHECKING

from npuvet.version import __version__

if TYPE_CHECKING:
    from npuvet.errors import DeviceError, NpuvetError
    from npuvet.jobs.case import write_case
    from npuvet.jobs.check.job import check_models
    from npuvet.jobs.conform import conform
    from npuvet.jobs.inspect import inspect_model
    from npuvet.jobs.kernel_spec import write_kernel_spec
    from npuvet.jobs.load.bench import bench_model
    from npuvet.jobs.load.soak import soak_models
    from npuvet.jobs.load.stress import Stress
    from npuvet.jobs.load.timing import Schedule
    from npuvet.jobs.open_runner import open_runner
    from npuvet.jobs.ops import run_ops
    from npuvet.jobs.report import compare_runs, write_report
    from npuvet.jobs.run import run_model
    from npuvet.jobs.selection import Selection, list_cases
    from npuvet.jobs.shrink import Shrunk, shrink_case
    from npuvet.jobs.split import split_model
    from npuvet.jobs.targets import TargetStatus, list_targets
    from npuvet.judge.check import Check, ModelResult
    from npuvet.judge.criteria import Criteria
    from npuvet.judge.load import Bench, Soak, Track
    from npuvet.judge.run import Group, Run
    from npuvet.judge.verdict import Agreement, Explanation, Mismatch, Result, Verdict
    from npuvet.link.lab import Lab
    from npuvet.outcome import Reason
    from npuvet.reference.inputs.options import Inputs
    from npuvet.reference.source_file import Reference
    from npuvet.reports.inspection import Inspection
    from npuvet.reports.outputs import Inference
    from npuvet.runner.runner import Runner
else:
    _HOMES = {
        "Lab": "link.lab",
        "conform": "jobs.conform",
        "Criteria": "judge.criteria",
        "Mismatch": "judge.verdict",
        "NpuvetError": "errors",
        "Reason": "outcome",
        "Runner": "runner.runner",
        "open_runner": "jobs.open_runner",
        "Result": "judge.verdict",
        "Run": "judge.run",
        "Selection": "jobs.selection",
        "TargetStatus": "jobs.targets",
        "Verdict": "judge.verdict",
        "list_cases": "jobs.selection",
        "list_targets": "jobs.targets",
        "run_ops": "jobs.ops",
        "write_case": "jobs.case",
        "Explanation": "judge.verdict",
        "Group": "judge.run",
        "Shrunk": "jobs.shrink",
        "shrink_case": "jobs.shrink",
        "Agreement": "judge.verdict",
        "Check": "judge.check",
        "ModelResult": "judge.check",
        "DeviceError": "errors",
        "Inference": "reports.outputs",
        "Inputs": "reference.inputs.options",
        "Inspection": "reports.inspection",
        "check_models": "jobs.check.job",
        "inspect_model": "jobs.inspect",
        "run_model": "jobs.run",
        "split_model": "jobs.split",
        "compare_runs": "jobs.report",
        "write_report": "jobs.report",
        "soak_models": "jobs.load.soak",
        "Stress": "jobs.load.stress",
        "bench_model": "jobs.load.bench",
        "Schedule": "jobs.load.timing",
        "Soak": "judge.load",
        "Bench": "judge.load",
        "Track": "judge.load",
        "Reference": "reference.source_file",
        "write_kernel_spec": "jobs.kernel_spec",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'npuvet' has no attribute {name!r}")
        return getattr(importlib.import_module(f"npuvet.{_HOMES[name]}"), name)


__all__ = [
    "Agreement",
    "Bench",
    "Check",
    "Criteria",
    "DeviceError",
    "Explanation",
    "Group",
    "Inference",
    "Inputs",
    "Inspection",
    "Lab",
    "Mismatch",
    "ModelResult",
    "NpuvetError",
    "Reason",
    "Reference",
    "Result",
    "Run",
    "Runner",
    "Schedule",
    "Selection",
    "Shrunk",
    "Soak",
    "Stress",
    "TargetStatus",
    "Track",
    "Verdict",
    "__version__",
    "bench_model",
    "check_models",
    "compare_runs",
    "conform",
    "inspect_model",
    "list_cases",
    "list_targets",
    "open_runner",
    "run_model",
    "run_ops",
    "shrink_case",
    "soak_models",
    "split_model",
    "write_case",
    "write_kernel_spec",
    "write_report",
]
