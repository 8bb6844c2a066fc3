"""Checks model files on a target."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from npuvet.errors import NpuvetError
from npuvet.files import StrPath, content_of
from npuvet.formats import content
from npuvet.formats.compiled import Compiled
from npuvet.jobs import given
from npuvet.jobs.check import compiled, selection
from npuvet.jobs.check.entries import list_entries
from npuvet.jobs.check.gated import Gated
from npuvet.jobs.check.model_check import ModelCheck, Scope
from npuvet.jobs.check.sequence_check import SequenceCheck
from npuvet.jobs.models import Opener, find_models
from npuvet.judge.check import ACCURACY, Check
from npuvet.judge.expectations import Criteria
from npuvet.judge.scoring import Gates
from npuvet.judge.verdict import Result
from npuvet.link.device import Connection
from npuvet.link.lab import Lab, sites
from npuvet.reference import preparation
from npuvet.reference.computing import computing
from npuvet.reference.sequence.feed import Feed
from npuvet.reference.vectors import compiled_vectors
from npuvet.runner.board_pool import BoardPool, BoardRunners
from npuvet.runner.config import RunConfig
from npuvet.store.folder import culprit_folder
from npuvet.store.recorder import Progress, RunRecorder, digest, read_expectations, require_folder


@given.public
def check_models(
    paths: given.Models,
    inputs: given.AnyInputs | None = None,
    criteria: Criteria | None = None,
    *,
    expect: given.Values | Sequence[given.Values] = (),
    ops: Sequence[str | int] = (),
    gates: Gates | None = None,
    reference: given.AnyReference | None = None,
    target: given.Target | None = None,
    python: StrPath | None = None,
    lab: Lab | None = None,
    timeout: float = Connection.timeout,
    fail_fast: bool = False,
    out: StrPath | None = None,
    resume: bool = False,
    progress: Progress | None = None,
) -> Check:
    """Check models, or folders of them, as `npuvet check` does.

    Raises NpuvetError where that gives exit 2. `progress` gets each result, the number so far and
    the total. `ops` picks some of the ops, by index, range, type or name.
    """
    paths, inputs, target = given.models(paths), given.inputs(inputs), given.target(target)
    expect, reference = given.files(expect, "output"), given.reference(reference)
    started, criteria = time.monotonic(), criteria or Criteria()
    require_folder(out, resume)
    if not paths:
        raise NpuvetError("give at least one model.")
    words = list(map(str, ops))
    is_partial = bool(words) and selection.ALL not in map(str.lower, words)
    is_gated = bool(gates or inputs.truth or inputs.labels or inputs.scores)
    if (expect or is_gated) and inputs.steps:
        raise NpuvetError(f"{'--expect' if expect else 'gates'} and --steps cannot go together.")
    if expect and not inputs.files:
        raise NpuvetError("--expect needs the --input files that those outputs came from.")
    boards = sites(python, lab)
    opener = Opener(target, reference, boards[0], timeout)
    files = find_models(paths, opener)

    # Every file is read before any is run, so that a bad one is refused at once.
    entries = list_entries(files, opener, inputs, expect, words)
    for name, entry in entries.items() if is_gated else ():
        entries[name] = replace(entry, ids=[*entry.ids, f"{name}/{ACCURACY}"])
    connections = [entry.connection for entry in entries.values()]
    prints = [entry.fingerprint for entry in entries.values()]
    if reference:
        source = content.digest(reference.model.content)
        prints.append(repr((source, sorted(reference.matches.items()), reference.bits)))
    if is_gated:
        lists = [Path(x) for x in (inputs.truth, inputs.labels) if x and os.path.isfile(x)]
        prints += [repr((gates, inputs.scores)), *(content.digest(content_of(x)) for x in lists)]
    known = {case for entry in entries.values() for case in (*entry.ids, *entry.other_ids)}
    others = tuple(f"{name}/" for name in entries)
    expectations, stale = read_expectations(
        criteria, lambda case: case if case in known or not case.startswith(others) else None
    )
    targets = ", ".join(dict.fromkeys(str(each.target) for each in connections))
    config = RunConfig.of(criteria)

    with contextlib.ExitStack() as stack:
        stack.enter_context(computing())
        settings = {
            "target": targets,
            **opener.site.settings,
            "models_digest": digest(list(entries)),
            "models_or_inputs_digest": digest(prints),
            "expect": list(map(given.shown, expect)),
            "ops": words,
        }
        recorder = RunRecorder(
            out, settings, criteria, expectations, resume=resume, started=started
        )
        stack.enter_context(recorder)
        earlier = {result.case: result for result in recorder.earlier}
        folder = None if out is None else Path(out)

        def results(name: str, board: BoardRunners, is_first: bool) -> Iterator[Result]:
            entry = entries[name]
            done = {case: earlier[case] for case in entry.ids if case in earlier}
            runner, model = board.runners[entry.connection], entry.read()
            gated = None
            if is_gated and not isinstance(model, Feed):
                gated = Gated(model, inputs, gates or Gates())
            if isinstance(model, Compiled):
                vectors = compiled_vectors(
                    model, reference, inputs, runner.config.reference_options(), board.runtimes
                )
                yield from compiled.results(name, model, vectors, runner, done, expect, gated)
                return
            scope = Scope(
                ids=entry.ids,
                is_partial=is_partial,
                expect=expect,
                seed=inputs.seed,
                has_shapes=bool(inputs.shapes),
                note=entry.note,
                gated=gated,
            )
            kept = folder if is_first else None
            if isinstance(model, Feed):
                yield from SequenceCheck(name, model, runner, board.runtimes).results(
                    done, scope, kept
                )
            else:
                prepared = preparation.prepare(name, model, inputs, board.runtimes)
                yield from ModelCheck(prepared, runner, board.runtimes, done, scope, kept).results()

        pool = BoardPool(boards, connections, config, expectations)
        stack.callback(pool.close)
        environment = pool.boards.first_environment()
        names = [name for name, each in entries.items() if not earlier.keys() >= set(each.ids)]
        paths_by_name = {name: given.shown(entry.path) for name, entry in entries.items()}
        check = recorder.follow(
            recorder.blank(
                Check, [targets], environment.versions, stale_baseline=stale, paths=paths_by_name
            ),
            pool.results(names, results),
            hardware=environment.hardware,
            baseline={case: each for case, each in expectations.baseline.items() if case in known},
            total=sum(len(entry.ids) for entry in entries.values()),
            fail_fast=fail_fast,
            progress=progress,
            conclude=lambda run, _: pool.boards.added_to(run),
        )
    saved = {name: culprit_folder(folder, name) for name in entries} if folder else {}
    return replace(check, culprits={n: str(x) for n, x in saved.items() if x.is_dir()})
