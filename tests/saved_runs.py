"""Made-up results, and their folders as `ops` and `check` write them."""

import json
from contextlib import closing

from npuvet.judge.check import Check
from npuvet.judge.run import Run
from npuvet.judge.verdict import FAILURES, Explanation, Heat, Result, Verdict
from npuvet.store.folder import RunFolder
from npuvet.store.json_files import FORMAT
from npuvet.store.records import summary_record

EXPLANATION = Explanation(
    fault="bias_tail",
    cause="the last channels get no bias",
    where="in the last channel",
    how="by a constant",
    heat=Heat(shape=(1, 2, 3, 4), positions=((0, 25, 25), (25, 0, 1)), channels=(0, 0, 0, 100)),
)


def result(case, verdict="pass", **fields):
    op, dtype, *_ = [*case.split("/"), ""]
    verdict = Verdict(verdict)
    usual = {"op": op, "dtype": dtype, "unexpected": verdict in FAILURES}
    return Result(case=case, verdict=verdict, **usual | fields)


def layer(model, index, verdict="pass", **fields):
    usual = {"op": "CONV_2D", "dtype": "int8", "op_index": index}
    return result(f"{model}/{index}/CONV_2D", verdict, **usual | fields)


def whole(model, verdict="pass", **fields):
    return result(f"{model}/whole", verdict, op="whole", dtype="", **fields)


def save(path, results, *, finished=True, hardware=None, **fields):
    """The folder of a check if there are `paths`, and otherwise that of `ops`."""
    usual = {"target": "npu", "precision": "fp32", "tolerance": 0, "versions": {"driver": "1.0"}}
    run = (Check if "paths" in fields else Run)(results=results, seconds=1.5, **usual | fields)
    settings = {"precision": run.precision, "tolerance": run.tolerance}
    manifest = {"command": run.command, "target": run.target, "versions": run.versions}
    with closing(RunFolder(path, settings, resume=False)) as folder:
        folder.begin({**manifest, "hardware": hardware or {"machine": "aarch64"}}, results)
    if finished:
        summary = {"format": FORMAT, **summary_record(run)}
        (path / "summary.json").write_text(json.dumps(summary, indent=2))
    return path
