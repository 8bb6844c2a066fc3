"""Tells what a model loses to its quantization and what to the device, and in which layers."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from npuvet.errors import NpuvetError
from npuvet.files import StrPath
from npuvet.formats import reading
from npuvet.formats.compiled import ModelFile
from npuvet.formats.network import Network
from npuvet.jobs import given
from npuvet.jobs.accuracy.blame import Blame
from npuvet.jobs.accuracy.sweep import Sweep
from npuvet.judge.accuracy import Accuracy
from npuvet.judge.expectations import Criteria, Expectations
from npuvet.judge.scoring import Gates
from npuvet.judge.verdict import Result
from npuvet.link.device import Connection
from npuvet.link.lab import Lab, sole_site
from npuvet.link.matching import connection_for
from npuvet.printable import quoted
from npuvet.reference.accuracy.study import Study
from npuvet.reference.computing import computing
from npuvet.reference.inputs.options import require_plain
from npuvet.reference.inputs.roster import roster
from npuvet.reference.source_file import Reference
from npuvet.runner.board_runners import BoardRunners, BoardTerms
from npuvet.runner.config import RunConfig
from npuvet.store.culprit import kept_in
from npuvet.store.recorder import RunRecorder


@given.public
def measure_accuracy(
    model: given.Model,
    reference: given.AnyReference,
    inputs: given.AnyInputs,
    criteria: Criteria | None = None,
    gates: Gates | None = None,
    *,
    target: given.Target | None = None,
    python: StrPath | None = None,
    lab: Lab | None = None,
    timeout: float = Connection.timeout,
    out: StrPath | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Accuracy:
    """Compare a quantized model, its float `reference` and a device, as `npuvet accuracy` does.

    Raises NpuvetError for bad input. `progress` gets the number of inputs so far and the total, and
    then the same for the results of checking the device.
    """
    model, inputs, target = given.model(model), given.inputs(inputs), given.target(target)
    started, criteria, gates = time.monotonic(), criteria or Criteria(), gates or Gates()
    reference = reference if isinstance(reference, Reference) else Reference(given.model(reference))
    if not inputs.files or inputs.steps:
        raise NpuvetError("accuracy is measured on real inputs, one run each. Give --input.")
    if criteria.baseline or criteria.skips or criteria.flakes:
        raise NpuvetError("baselines, skips and flakes are for `ops` and `check`.")
    paths = given.shown(model), given.shown(reference.source)
    models = [
        _network(*x)
        for x in zip(paths, (reading.read_any(Path(model)), reference.model), strict=True)
    ]
    site, name = sole_site(python, lab), quoted(Path(model).name)
    connection = connection_for(models[0][1], target, site, timeout)
    connection.target.require_runs()
    folder = None if out is None else Path(out)
    expectations = Expectations(no_fallback=criteria.no_fallback)
    with contextlib.ExitStack() as stack:
        stack.enter_context(computing())
        stack.enter_context(np.errstate(all="ignore"))
        settings = {"target": str(connection.target), **site.settings}
        recorder = RunRecorder(out, settings, criteria, expectations, started=started)
        stack.enter_context(recorder)
        board = BoardRunners(site, BoardTerms([connection], RunConfig.of(criteria), expectations))
        stack.callback(board.close)
        study = Study(models, reference.matches, inputs, board.runtimes)
        listed = roster((x.loaded for x in study.feeder), inputs, study.scores, gates)
        sweep = Sweep(
            study, listed, board.runners[connection].device, has_shapes=bool(inputs.shapes)
        )
        judge = Blame(name, study, sweep, board.runners[connection], board.runtimes, gates)
        notes = [f"There is no accuracy against labels: {listed.doubt}."] * bool(listed.doubt)

        def results() -> Iterator[Sequence[Result]]:
            sweep.run(progress)
            yield from ([result] for result in judge.results(folder, notes))

        blank = recorder.blank(
            Accuracy, [connection.target], board.environment.versions, paths={name: paths[0]}
        )
        return recorder.follow(
            blank,
            results(),
            hardware=board.environment.hardware,
            baseline={},
            total=(total := len(study.quantized.plan.steps) + 2),
            progress=progress and (lambda _, done, __: progress(done, total)),
            conclude=lambda run, _: replace(run, culprits=kept_in(folder, [name])),
        )


def _network(path: str, model: ModelFile) -> tuple[str, Network]:
    if not isinstance(model, Network):
        raise NpuvetError(f"{path} has no layers to compare. Give a TFLite or ONNX model.")
    require_plain(model)
    return path, model
