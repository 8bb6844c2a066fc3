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
from npuvet.jobs import given
from npuvet.jobs.check import selection, sharing
from npuvet.jobs.check.entries import list_entries
from npuvet.jobs.check.model_job import ModelJob
from npuvet.jobs.models import Opener, find_models
from npuvet.jobs.pools import open_model_pool, require_sense
from npuvet.judge.check import ACCURACY, Check
from npuvet.judge.expectations import Criteria
from npuvet.judge.scoring import Gates
from npuvet.judge.verdict import Result
from npuvet.link.device import Connection
from npuvet.link.lab import Lab, sites
from npuvet.reference.cache import DEFAULT_MEGABYTES, Cache
from npuvet.reference.computing import computing
from npuvet.reference.inputs import sources
from npuvet.runner.board_runners import BoardTerms, Workers
from npuvet.runner.config import RunConfig
from npuvet.store.culprit import keeper, kept_in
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
    cluster: str | None = None,
    timeout: float = Connection.timeout,
    jobs: int | None = None,
    fail_fast: bool = False,
    cache: StrPath | None = None,
    cache_megabytes: float = DEFAULT_MEGABYTES,
    out: StrPath | None = None,
    resume: bool = False,
    progress: Progress | None = None,
) -> Check:
    """Check models, or folders of them, as `npuvet check` does.

    Raises NpuvetError where that gives exit 2. `progress` gets each result, the number so far and
    the total. `ops` picks some of the ops, by index, range, type or name. So many `jobs` use each
    device at once, and a `cache` folder keeps the reference for later runs.
    """
    paths, inputs, target = given.models(paths), given.inputs(inputs), given.target(target)
    saved, reference = given.files(expect, "output"), given.reference(reference)
    started, criteria = time.monotonic(), criteria or Criteria()
    require_folder(out, resume)
    if not paths:
        raise NpuvetError("give at least one model.")
    words = list(map(str, ops))
    is_partial = bool(words) and selection.ALL not in map(str.lower, words)
    is_gated = bool(gates or inputs.truth or inputs.labels or inputs.scores)
    if (saved or is_gated) and inputs.steps:
        raise NpuvetError(f"{'--expect' if saved else 'gates'} and --steps cannot go together.")
    if saved and not inputs.files:
        raise NpuvetError("--expect needs the --input files that those outputs came from.")
    require_sense(jobs)
    store = None if cache is None else Cache(Path(cache), cache_megabytes)
    said_expect = list(map(given.shown, saved))
    if cluster is not None:  # whose workers run in folders of their own
        inputs, saved = sources.anchored(inputs), [sources.absolute(x) for x in saved]
    boards = sites(python, lab)
    opener = Opener(target, reference, boards[0], timeout)
    files = find_models(paths, opener)

    # Every file is read before any is run, so that a bad one is refused at once.
    entries = list_entries(files, opener, inputs, saved, words)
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
            "expect": said_expect,
            "ops": words,
        }
        recorder = RunRecorder(
            out, settings, criteria, expectations, resume=resume, started=started
        )
        stack.enter_context(recorder)
        earlier = {result.case: result for result in recorder.earlier}
        folder = None if out is None else Path(out)

        names = [name for name, each in entries.items() if not earlier.keys() >= set(each.ids)]
        cost = sum(entries[name].cost for name in names)

        def start(name: str, workers: Workers, is_first: bool) -> Iterator[Result]:
            entry, keep = entries[name], keeper(folder if is_first else None, name)
            job = ModelJob(
                name=name,
                entry=entry,
                earlier={case: earlier[case] for case in entry.ids if case in earlier},
                inputs=inputs,
                expect=saved,
                gates=(gates or Gates()) if is_gated else None,
                reference=reference,
                is_partial=is_partial,
                cache=store,
            )
            if workers.sole:
                return job.results(workers.sole, keep)
            is_shared = entry.cost >= sharing.WORTH_SHARING or len(names) < workers.size
            return sharing.started(job, workers, keep, is_shared=is_shared)

        if store:
            stack.callback(store.trim)
        terms = BoardTerms(connections, config, expectations)
        pool = open_model_pool(boards, terms, cluster, jobs, cost >= sharing.WORTH_SHARING)
        stack.callback(pool.close)
        environment = pool.boards.first_environment()
        paths_by_name = {name: given.shown(entry.path) for name, entry in entries.items()}
        return recorder.follow(
            recorder.blank(
                Check, [targets], environment.versions, stale_baseline=stale, paths=paths_by_name
            ),
            pool.results(names, start),
            hardware=environment.hardware,
            baseline={case: each for case, each in expectations.baseline.items() if case in known},
            total=sum(len(entry.ids) for entry in entries.values()),
            fail_fast=fail_fast,
            progress=progress,
            conclude=lambda run, _: replace(
                pool.boards.added_to(run), culprits=kept_in(folder, entries)
            ),
        )
