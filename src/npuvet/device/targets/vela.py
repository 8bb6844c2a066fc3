"""Arm's Vela, which tells what an Ethos-U would run and in how many cycles, and runs nothing."""

from __future__ import annotations

import contextlib
import csv
import glob
import io
import re
import shlex
from collections import Counter
from typing import Any, Iterator
from xml.etree import ElementTree

from ..compiler import Compiled, Compiler, PlacedOp, Processor, Workspace, fingerprint
from ..target import RefusedError, Session, Target, UnavailableError, require

_WARNING = re.compile(r"(?m)^Warning \(.*ofm: '(.*)'\nReason: (.*)\n((?!Warning)\S.*)?")


class VelaCompiler(Compiler):
    def __init__(self, options: dict[str, str], processor: Processor) -> None:
        self._vela = require("ethosu.vela.vela", "vela")
        try:
            self._flags = shlex.split(options.get("flags", ""))
        except ValueError as error:
            raise UnavailableError(f"cannot split flags= into words: {error}") from None
        if "accelerator" in options:
            self._flags += ["--accelerator-config", options["accelerator"].lower()]
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                self._vela.main([*self._flags, "--list-config-files"])
        except SystemExit:
            raise UnavailableError("Vela does not take these options") from None

    @classmethod
    def versions(cls) -> dict[str, str]:
        return {"vela": require("ethosu.vela", "vela").__version__}

    def build(self) -> dict[str, str]:
        return fingerprint(require("ethosu"))

    def compile(self, model: bytes, work: Workspace) -> Compiled:
        words = [work.write("model.tflite", model), "--output-dir", work.folder, *self._flags]
        if status := self._vela.main([*words, "--verbose-performance", "--enable-debug-db"]):
            raise work.failure(f"it ended with status {status}")
        (summary,) = glob.glob(glob.escape(work.path("model_summary_")) + "*.csv")
        (totals,) = _rows(work.read(summary).decode())
        estimates = {
            "cycles": float(totals["cycles_total"]),
            "estimated_ms": 1000 * float(totals["inference_time"]),
            "sram_bytes": 1024 * float(totals["sram_memory_used"]),
        }
        return Compiled(b"", list(_placed(work)), estimates)


def _placed(work: Workspace) -> Iterator[PlacedOp]:
    """Vela makes any number of layers of one op. Only its debug tables tell of which."""
    root = ElementTree.parse(work.path("model_debug.xml")).getroot()
    tables = {table.get("name"): _rows(table.text or "") for table in root}
    layers = tables.get("perf", [])
    cycles: Counter[str] = Counter()
    for layer in layers:
        cycles[layer["source_id"]] += int(layer["op_cycles"])
    targets = _rows(work.read("model_per-layer.csv").decode(errors="replace"))
    on_cpu = {(row["NNG Operator"], row["Name"]) for row in targets if row["Target"] != "NPU"}
    left = {x["source_id"]: x["name"] for x in layers if (x["operator"], x["name"]) in on_cpu}
    reasons = {name: ". ".join(filter(None, why)) for name, *why in _WARNING.findall(work.said())}
    for row in tables.get("source", []):
        if (index := int(row["ext_key"])) >= 0:
            number, name = row["id"], left.get(row["id"])
            # Before a fused activation, it gives the result a name of its own.
            reason = "" if name is None else reasons.get(name) or reasons.get(f"{name}_act", "")
            yield PlacedOp(index, row["operator"], number not in left, "", cycles[number], reason)


def _rows(text: str) -> list[Any]:
    return list(csv.DictReader(io.StringIO(text.strip())))


class Vela(Target):
    name = "vela"
    summary = "Arm's compiler for the Ethos-U, which gives placement and cycles, and runs nothing"
    formats = ("tflite",)
    compiler = VelaCompiler
    runs = False
    resizes = False
    optional = ("accelerator", "flags")

    def load(self, model: bytes) -> Session:
        raise RefusedError("Vela has nothing that runs a model")
