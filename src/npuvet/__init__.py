"""Proves a neural-network accelerator right or wrong against exact arithmetic.

The names below are the whole public API. They load on first use, so that the command starts fast.
"""

import importlib
from typing import TYPE_CHECKING

from npuvet.version import __version__

if TYPE_CHECKING:
    from npuvet.errors import NpuvetError
    from npuvet.jobs.case import write_case
    from npuvet.jobs.criteria import Criteria
    from npuvet.jobs.ops import run_ops
    from npuvet.jobs.selection import Selection, list_cases
    from npuvet.jobs.targets import TargetStatus, list_targets
    from npuvet.judge.run import Run
    from npuvet.judge.verdict import Mismatch, Result, Verdict
else:
    _HOMES = {
        "Criteria": "jobs.criteria",
        "Mismatch": "judge.verdict",
        "NpuvetError": "errors",
        "Result": "judge.verdict",
        "Run": "judge.run",
        "Selection": "jobs.selection",
        "TargetStatus": "jobs.targets",
        "Verdict": "judge.verdict",
        "list_cases": "jobs.selection",
        "list_targets": "jobs.targets",
        "run_ops": "jobs.ops",
        "write_case": "jobs.case",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'npuvet' has no attribute {name!r}")
        return getattr(importlib.import_module(f"npuvet.{_HOMES[name]}"), name)


__all__ = [
    "Criteria",
    "Mismatch",
    "NpuvetError",
    "Result",
    "Run",
    "Selection",
    "TargetStatus",
    "Verdict",
    "__version__",
    "list_cases",
    "list_targets",
    "run_ops",
    "write_case",
]
