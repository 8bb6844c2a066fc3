"""The jobs behind `compat teflon`: one test at a time, and one model on request."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import platformdirs

from npuvet.errors import NpuvetError
from npuvet.files import write_whole
from npuvet.formats import reading, tflite
from npuvet.jobs.check.model_check import ModelCheck
from npuvet.jobs.check.selection import picked
from npuvet.jobs.check.subject import Scope, Subject
from npuvet.judge.check import ModelResult, op_id
from npuvet.judge.expectations import Criteria
from npuvet.judge.verdict import Result, Verdict, skipped
from npuvet.link.device import Connection, Device
from npuvet.outcome import Reason
from npuvet.reference import preparation
from npuvet.reference.cache import Cache
from npuvet.reference.computing import computing
from npuvet.reference.inputs.options import Inputs, require_plain
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.reports.check import model_lines
from npuvet.runner.config import RunConfig
from npuvet.runner.runner import Runner
from npuvet.runner.trial import CaseTrial, named
from npuvet.suites import teflon
from npuvet.suites.catalog import find_case
from npuvet.tensor import Array

_MODEL_INPUTS = 4


def test_names() -> list[str]:
    return [case.id for case in teflon.by_name().values()]


def models(data: str | None, *, is_new: bool = False) -> dict[str, Path]:
    """The tests of the files `models/DIR/STEM.tflite` in Mesa's folder of test data, by name.

    Present Mesa finds them at any depth, and has no other tests.
    """
    if not data and is_new:
        raise NpuvetError("set TEFLON_TEST_DATA: with --mesa new, its models are the only tests.")
    if not data:
        return {}
    folder = Path(data, "models")
    if not folder.is_dir():
        raise NpuvetError(f"TEFLON_TEST_DATA is {data}, which has no folder named models.")
    found: dict[str, Path] = {}
    for path in sorted(folder.glob("**/*.tflite" if is_new else "*/*.tflite")):
        # GoogleTest's names have only these characters, and a dot would make a line a suite.
        suite, test = (re.sub("[^A-Za-z0-9]", "_", x) for x in (path.parent.name, path.stem))
        name = f"teflon/{suite}.{test}" if is_new else f"Models.Op/{suite}_{test}"
        if found.setdefault(name, path) != path:
            raise NpuvetError(
                f"{found[name]} and {path} would both be the test {name}. Rename one."
            )
    return found


class Tester:
    """gtest-runner does the parallel runs, the second tries and the baseline, so this does not."""

    def __init__(
        self, connection: Connection, *, tolerance: float, cache: bool, dump: bool
    ) -> None:
        self._cache = Cache(platformdirs.user_cache_path("npuvet")) if cache else None
        config = RunConfig.of(Criteria(tolerance=tolerance), self._cache)
        self._dump, self._stack = dump, contextlib.ExitStack()
        runner = Runner(Device(connection), config.for_target(connection.target))
        self._runner = self._stack.enter_context(runner)
        self._runtimes = self._stack.enter_context(contextlib.closing(ReferenceRuntimes()))
        self._stack.enter_context(computing())

    def test(self, name: str) -> Result:
        case = teflon.find(name)
        if case.impossible:
            return skipped(named(case), Reason.NO_MODEL, case.impossible)
        trial = CaseTrial(case, self._runner.config)
        result = self._runner.attempt(trial)
        if self._dump and trial.outcome.runs:
            run = result.mismatch.run - 1 if result.mismatch else 0
            nearest = [np.rint(x).astype(case.recipe.dtype.numpy) for x in trial.built.exact(run)]
            _dump(trial.outcome.runs[run], nearest)
        return result

    def test_model(self, path: Path) -> Result:
        """As `npuvet check`, with all its lines for a diagnosis."""
        started, network = time.monotonic(), reading.read(path)
        require_plain(network)
        if network.format != self._runner.target.format:
            raise NpuvetError(f"{path} is not a {self._runner.target.format} model.")
        model = preparation.prepare("model", network, Inputs(count=_MODEL_INPUTS), self._runtimes)
        scope = Scope(ids=[op_id(model.name, step) for step in picked(model.plan.steps, ())])
        check = ModelCheck(Subject(model, scope, self._runner, self._runtimes), {})
        found = ModelResult(path=str(path), results=list(check.results()))
        whole = check.whole.trial
        if self._dump and whole.outcome.runs and not whole.comparator.doubt:
            _dump(whole.outcome.runs[0], [each.plain[0] for each in whole.comparator.spreads])
        return replace(
            found.wholes[0],
            verdict=Verdict.FAIL if found.verdict is Verdict.FLAKE else found.verdict,
            seconds=time.monotonic() - started,
            diagnosis="\n".join(model_lines(found, None)),
            log="",
        )

    def close(self) -> None:
        self._stack.close()
        if self._cache:
            self._cache.trim()


def generate_model(*arguments: int) -> None:
    """Write ./model.tflite, from `test_teflon generate_model`'s nine numbers."""
    size, kernel, channels, filters, stride, same, signed, depthwise, seed = arguments
    if depthwise and (not channels or filters % channels):
        raise NpuvetError("for a depthwise model, OUT must be a multiple of IN.")
    words = [
        "depthwise_conv2d" if depthwise else "conv2d",
        "int8" if signed else "uint8",
        f"input=1x{size}x{size}x{channels}",
        f"kernel={kernel}x{kernel}",
        f"stride={stride}x{stride}",
        f"padding={'same' if same else 'valid'}",
        f"multiplier={filters // channels}" if depthwise else f"filters={filters}",
        f"seed={seed}",
    ]
    graph = find_case("/".join(words)).build().graph
    write_whole(Path("model.tflite"), tflite.FORMAT.write(graph).content)


def _dump(actual: Sequence[Array], right: Sequence[Array]) -> None:
    for prefix, arrays in (("out", actual), ("cpu-out", right)):
        for number, array in enumerate(arrays):
            write_whole(Path(f"{prefix}-{number}.bin"), array.tobytes())
