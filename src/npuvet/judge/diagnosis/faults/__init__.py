"""The ways in which accelerators are known to go wrong, each as arithmetic that can be rerun."""

from npuvet.judge.diagnosis.faults import (
    activation,
    context,
    layout,
    meaning,
    overflow,
    quantization,
    storage,
    terms,
    window,
)
from npuvet.judge.diagnosis.faults.catalog import FAULTS, Fault

__all__ = [
    "FAULTS",
    "Fault",
    "activation",
    "context",
    "layout",
    "meaning",
    "overflow",
    "quantization",
    "storage",
    "terms",
    "window",
]
