"""Proves a neural-network accelerator right or wrong against exact arithmetic.

The names below are the whole public API. They load on first use, so that the command starts fast.
"""

import importlib
from typing import TYPE_CHECKING

from npuvet.version import __version__ as __version__

if TYPE_CHECKING:
    from npuvet.errors import (
        DeviceError as DeviceError,
        NpuvetError as NpuvetError,
        VerdictError as VerdictError,
    )
    from npuvet.jobs.accuracy.job import measure_accuracy as measure_accuracy
    from npuvet.jobs.case import write_case as write_case
    from npuvet.jobs.check.job import check_models as check_models
    from npuvet.jobs.conform import conform as conform
    from npuvet.jobs.fuzz import Graphs as Graphs, fuzz_graphs as fuzz_graphs
    from npuvet.jobs.inspect import inspect_model as inspect_model
    from npuvet.jobs.kernel_spec import write_kernel_spec as write_kernel_spec
    from npuvet.jobs.load.bench import bench_model as bench_model
    from npuvet.jobs.load.soak import soak_models as soak_models
    from npuvet.jobs.load.stress import Stress as Stress
    from npuvet.jobs.load.timing import Schedule as Schedule
    from npuvet.jobs.open_runner import open_runner as open_runner
    from npuvet.jobs.ops import run_ops as run_ops
    from npuvet.jobs.report import compare_runs as compare_runs, write_report as write_report
    from npuvet.jobs.run import run_model as run_model
    from npuvet.jobs.selection import Selection as Selection, list_cases as list_cases
    from npuvet.jobs.shrink import Shrunk as Shrunk, shrink_case as shrink_case
    from npuvet.jobs.split import split_model as split_model
    from npuvet.jobs.targets import TargetStatus as TargetStatus, list_targets as list_targets
    from npuvet.judge.accuracy import Accuracy as Accuracy
    from npuvet.judge.check import Check as Check, ModelResult as ModelResult
    from npuvet.judge.expectations import Criteria as Criteria
    from npuvet.judge.fuzz import Fuzz as Fuzz
    from npuvet.judge.load import Bench as Bench, Soak as Soak, Track as Track
    from npuvet.judge.run import Group as Group, Run as Run
    from npuvet.judge.scoring import Gates as Gates
    from npuvet.judge.verdict import (
        Agreement as Agreement,
        Explanation as Explanation,
        Mismatch as Mismatch,
        Reach as Reach,
        Result as Result,
        Verdict as Verdict,
    )
    from npuvet.link.lab import Lab as Lab
    from npuvet.outcome import Reason as Reason
    from npuvet.reference.inputs.options import Inputs as Inputs
    from npuvet.reference.source_file import Reference as Reference
    from npuvet.reports.inspection import Inspection as Inspection
    from npuvet.reports.outputs import Inference as Inference
    from npuvet.runner.runner import Runner as Runner
else:
    _NAMES = {
        "errors": "DeviceError NpuvetError VerdictError",
        "jobs.accuracy.job": "measure_accuracy",
        "jobs.case": "write_case",
        "jobs.check.job": "check_models",
        "jobs.conform": "conform",
        "jobs.fuzz": "Graphs fuzz_graphs",
        "jobs.inspect": "inspect_model",
        "jobs.kernel_spec": "write_kernel_spec",
        "jobs.load.bench": "bench_model",
        "jobs.load.soak": "soak_models",
        "jobs.load.stress": "Stress",
        "jobs.load.timing": "Schedule",
        "jobs.open_runner": "open_runner",
        "jobs.ops": "run_ops",
        "jobs.report": "compare_runs write_report",
        "jobs.run": "run_model",
        "jobs.selection": "Selection list_cases",
        "jobs.shrink": "Shrunk shrink_case",
        "jobs.split": "split_model",
        "jobs.targets": "TargetStatus list_targets",
        "judge.accuracy": "Accuracy",
        "judge.check": "Check ModelResult",
        "judge.expectations": "Criteria",
        "judge.fuzz": "Fuzz",
        "judge.load": "Bench Soak Track",
        "judge.run": "Group Run",
        "judge.scoring": "Gates",
        "judge.verdict": "Agreement Explanation Mismatch Reach Result Verdict",
        "link.lab": "Lab",
        "outcome": "Reason",
        "reference.inputs.options": "Inputs",
        "reference.source_file": "Reference",
        "reports.inspection": "Inspection",
        "reports.outputs": "Inference",
        "runner.runner": "Runner",
    }
    _HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
    __all__ = sorted(["__version__", *_HOMES])

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'npuvet' has no attribute {name!r}")
        return getattr(importlib.import_module(f"npuvet.{_HOMES[name]}"), name)
