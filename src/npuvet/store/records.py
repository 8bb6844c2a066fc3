"""Results and runs as JSON."""

from __future__ import annotations

import math
import re
from dataclasses import asdict, fields
from typing import Any, TypeVar

from npuvet.judge.accuracy import Accuracy
from npuvet.judge.check import Check
from npuvet.judge.fuzz import Fuzz
from npuvet.judge.latency import Latency
from npuvet.judge.load import Bench, Soak, Track
from npuvet.judge.run import Run
from npuvet.judge.verdict import Result
from npuvet.outcome import Reason

Value = TypeVar("Value")

_NOT_FINITE = ("nan", "inf", "-inf")
# Results were first stored with no reason. These are the words of those on which code branches.
_WORDED = (
    ("^it is in the skips, as ", Reason.LISTED),
    ("^a regression", Reason.REGRESSION),
    ("(?m)^it took the whole board down", Reason.BOARD_DOWN),
)
_SUMMARY = ("seconds", "stopped", "device_lost", "cut_off", "stale_baseline", "rounding", "paths")


def result_record(result: Result) -> dict[str, Any]:
    """Fields that hold nothing are left out."""
    record = {key: value for key, value in vars(result).items() if value and key != "files"}
    for key in ("op_index", "strain", "rounding"):
        if getattr(result, key) is not None:
            record[key] = getattr(result, key)
    if result.explanation:
        record["explanation"] = {k: v for k, v in asdict(result.explanation).items() if v}
    if result.agreements:
        record["agreements"] = list(map(vars, result.agreements))
    if result.reach:
        record["reach"] = vars(result.reach)
    for key in record.keys() & {"stepping", "losses"}:
        record[key] = asdict(record[key])
    if result.mismatch:
        # JSON has no NaN or infinity.
        record["mismatch"] = {
            key: str(value) if isinstance(value, float) and not math.isfinite(value) else value
            for key, value in vars(result.mismatch).items()
        }
    return record


def read_result(record: object) -> Result:
    """Raises ValueError with the field that is wrong."""
    if isinstance(record, dict):
        # Keys keep their order, so that a resumed run writes the same line again.
        record = record | {key: record.get(key, "") for key in ("op", "dtype")}
        if isinstance(found := record.get("mismatch"), dict):
            record["mismatch"] = {k: float(v) if v in _NOT_FINITE else v for k, v in found.items()}
        if record.get("reason") not in tuple(Reason):  # an older release's, or a later one's
            said = str(record.get("diagnosis"))
            record["reason"] = next((x for words, x in _WORDED if re.search(words, said)), None)
    return read_as(Result, record)


def read_as(kind: type[Value], record: object) -> Value:
    """A dataclass from JSON's values, with types checked and a later release's keys ignored."""
    import msgspec  # only a resumed run and a report need it

    try:
        return msgspec.convert(record, kind)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def run_record(run: Run) -> dict[str, Any]:
    return {
        "counts": run.counts,
        "ok": run.ok,
        "target": run.target,
        "precision": run.precision,
        "tolerance": run.tolerance,
        "versions": run.versions,
        "seconds": round(run.seconds, 2),
        "stopped": run.stopped,
        "boards": list(map(vars, run.boards)),
        "stale_baseline": run.stale_baseline,
        "groups": list(map(vars, run.groups)),
        "rounding": run.rounding,
        "unexpected": [result_record(result) for result in run.unexpected],
    }


def fuzz_record(run: Fuzz) -> dict[str, Any]:
    own = {"coverage": vars(run.coverage), "refused_together": run.refused_together}
    return run_record(run) | own


def summary_record(run: Run) -> dict[str, Any]:
    """All that a run's journal does not hold."""
    return {key: value for key, value in vars(run).items() if key in _SUMMARY} | {
        **({"coverage": vars(run.coverage)} if isinstance(run, Fuzz) else {}),
        "cases": len({result.case for result in run.results}),
        "boards": list(map(vars, run.boards)),
        "groups": list(map(vars, run.groups)),
    }


def check_record(check: Check) -> dict[str, Any]:
    models = [
        {
            "path": model.path,
            "verdict": model.verdict,
            "first_wrong_op": model.first_wrong_op,
            "first_wrong_step": model.first_wrong_step,
            "fallen_back": [result.op_index for result in model.fallen_back],
            "warnings": model.warnings,
            "culprit": model.culprit,
            "window": model.window,
            "reach": vars(model.reach) if model.reach else None,
            "results": list(map(result_record, model.results)),
        }
        for model in check.models
    ]
    return {"models": models, **run_record(check)}


def accuracy_record(run: Accuracy) -> dict[str, Any]:
    (model,) = check_record(run)["models"]
    for result in model["results"]:
        result.pop("losses", None)
    return {
        "top1_agreement": run.top1_agreement,
        "worst_op": run.worst_op,
        "device_at_fault": run.device_at_fault,
        "costliest": [layer.index for layer in run.losses.costliest],
        **asdict(run.losses),
        "model": model,
        **run_record(run),
    }


def track_record(track: Track) -> dict[str, Any]:
    return asdict(track) | {
        "result": result_record(track.result),
        "verdict": track.result.verdict,
        "runs": track.runs,
        "mismatches": track.mismatches,
        "failure_rate_below": track.failure_rate_below,
    }


def read_track(record: object) -> Track:
    """Raises ValueError with the field that is wrong."""
    if isinstance(record, dict):
        record = record | {"result": read_result(record.get("result"))}
    return read_as(Track, record)


def soak_record(soak: Soak) -> dict[str, Any]:
    return {
        "verdict": soak.verdict,
        "runs": soak.runs,
        "mismatches": soak.mismatches,
        "runs_per_second": soak.runs_per_second,
        **run_record(soak),
        "tracks": list(map(track_record, soak.tracks)),
    }


def bench_record(bench: Bench) -> dict[str, Any]:
    """The first target's figures stand at the top too."""
    tracks = [track_record(track) for track in bench.tracks]
    latency = tracks[0]["latency"] or dict.fromkeys(field.name for field in fields(Latency))
    figures = {key: value for key, value in latency.items() if key != "runs"}
    return {
        "verdict": bench.verdict,
        **tracks[0]["timing"],
        **({"ops": profile["ops"]} if (profile := tracks[0]["timing"]["profile"]) else {}),
        **figures,
        **run_record(bench),
        "tracks": tracks,
    }
