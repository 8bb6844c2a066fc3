"""The ids of the results of a real model."""

import os
import urllib.parse

from npuvet.formats.compiled import Compiled
from npuvet.formats.network import Ports
from npuvet.formats.steps import Plan, Step
from npuvet.judge.check import WHOLE
from npuvet.judge.verdict import Names


def quoted(text: str) -> str:
    """As part of an id, which must be safe in a shell, in CSV and as a file's name."""
    return urllib.parse.quote(os.fsencode(text), safe=":=+@")


def op_id(name: str, step: Step) -> str:
    return f"{name}/{step.operation.index}/{quoted(step.operation.kind)}"


def result_ids(name: str, plan: Plan) -> list[str]:
    return [*(op_id(name, step) for step in plan.steps), f"{name}/{WHOLE}"]


def part_name(name: str, part: Ports) -> str:
    return f"{name}:{quoted(part.label)}" if isinstance(part, Compiled) and part.label else name


def op_names(name: str, step: Step) -> Names:
    dtype = next((edge.type for edge in (*step.inputs, *step.outputs) if edge.type), "unknown")
    kind, index = step.operation.kind, step.operation.index
    return {"case": op_id(name, step), "op": kind, "dtype": dtype, "op_index": index}


def whole_names(case: str, dtype: str = "") -> Names:
    """Of an id that ends in `/whole` or `/expect`."""
    return {"case": case, "op": case.rpartition("/")[2], "dtype": dtype or "unknown"}
