"""The `ops` job: run generated cases on a target."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from npuvet.errors import NpuvetError
from npuvet.files import StrPath
from npuvet.jobs import given
from npuvet.jobs.pools import MOST_JOBS, SHRINK_SECONDS, canary_among, open_pool, require_sense
from npuvet.jobs.selection import Cases, Selection, selected
from npuvet.judge import rounding
from npuvet.judge.expectations import Criteria
from npuvet.judge.grouping import groups
from npuvet.judge.run import Run
from npuvet.judge.verdict import Result
from npuvet.link.device import Connection
from npuvet.link.lab import Lab, sites
from npuvet.link.spec import TargetSpec
from npuvet.reference.cache import DEFAULT_MEGABYTES, Cache
from npuvet.runner.config import RunConfig
from npuvet.runner.packer import USUAL_PACK
from npuvet.runner.scheduler import Extent
from npuvet.store.recorder import RunRecorder, digest, read_expectations, require_folder
from npuvet.suites.pack import MOST_PACKED


@given.public
def run_ops(
    selection: Selection | Sequence[str] | None = None,
    criteria: Criteria | None = None,
    *,
    target: given.Target = "xnnpack",
    python: StrPath | None = None,
    lab: Lab | None = None,
    cluster: str | None = None,
    timeout: float = Connection.timeout,
    jobs: int | None = None,
    duration: float | None = None,
    pack: int | None = None,
    fail_fast: bool = False,
    shrink: float = SHRINK_SECONDS,
    cache: StrPath | None = None,
    cache_megabytes: float = DEFAULT_MEGABYTES,
    out: StrPath | None = None,
    resume: bool = False,
    progress: Callable[[Result, int, int | None], None] | None = None,
) -> Run:
    """Run cases on a target, as `npuvet ops` does. Raises NpuvetError where that gives exit 2.

    With a `duration`, in seconds, fresh cases are drawn until it is over. `progress` gets each
    result, the number so far and, if it is known, the total. Afterwards up to `shrink` seconds go
    to finding each group's smallest case. Up to `pack` cases go into one model: by default 32 for a
    target with a compiler, and otherwise 1.
    """
    started = time.monotonic()
    selection, criteria = selected(selection), criteria or Criteria()
    spec = TargetSpec.for_cases(given.target(target))
    connections = [Connection(spec, site, timeout) for site in sites(python, lab)]
    connection = connections[0]
    require_sense(jobs, duration, shrink)
    require_folder(out, resume)
    if duration and selection.ids:
        raise NpuvetError("a time budget draws from a suite, and so takes no case ids.")
    store = None if cache is None else Cache(Path(cache), cache_megabytes)
    config = RunConfig.for_cases(connection.target, criteria, store)
    config = replace(config, pack=_pack_size(spec, pack))

    with contextlib.ExitStack() as stack:
        if store:
            stack.callback(store.trim)
        pool = open_pool(connections, cluster, jobs, len(selection.ids) or MOST_JOBS)
        stack.callback(pool.close)
        config.format.module("writer")  # or each case would find that it is not installed
        cases = Cases(selection, config)
        expectations, stale = read_expectations(criteria, cases.canonical)
        total = None if duration else len(cases.chosen)
        stream = cases.until(started + duration) if duration else iter(cases.chosen)
        if config.pack > 1 and config.format.has_opsets and not duration:  # a pack has one opset
            stream = iter(sorted(stream, key=lambda case: case.recipe.opset))
        settings = _settings(connection, selection, cases) if out is not None else {}
        criteria = replace(criteria, precision=config.arithmetic.precision.value)  # a spec's
        recorder = RunRecorder(
            out, settings, criteria, expectations, resume=resume, started=started
        )
        stack.enter_context(recorder)
        earlier = recorder.earlier
        environment = pool.start(config, expectations, canary_among(earlier))

        def conclude(ended: Run, may_use_device: bool) -> Run:
            found = groups(ended.results)
            if may_use_device:
                folder = None if out is None else Path(out)
                found = pool.shrunk(found, ended.unexpected, shrink, folder)
            ended = pool.boards.added_to(ended)
            return replace(ended, groups=found, rounding=rounding.common(ended.results))

        done = {result.case for result in earlier}
        extent = (
            Extent(deadline=started + (duration or 0))
            if total is None
            else Extent(total - len(done))
        )
        return recorder.follow(
            recorder.blank(Run, [spec], environment.versions, stale_baseline=stale),
            pool.results((case for case in stream if case.id not in done), extent),
            hardware=environment.hardware,
            baseline=cases.among(expectations.baseline),
            total=total,
            fail_fast=fail_fast,
            progress=progress,
            conclude=conclude,
        )


def _pack_size(target: TargetSpec, wanted: int | None) -> int:
    can_pack = target.kind.runs and not target.format.is_compiled
    if wanted is None:
        return USUAL_PACK if can_pack and target.compiles else 1
    if not 1 <= wanted <= MOST_PACKED:
        raise NpuvetError(f"a pack has from 1 to {MOST_PACKED} cases.")
    if wanted > 1 and not can_pack:
        raise NpuvetError(f"{target.name} takes its cases one at a time. Leave out --pack.")
    return wanted


def _settings(connection: Connection, selection: Selection, cases: Cases) -> dict[str, Any]:
    return {
        "target": str(connection.target),
        **connection.site.settings,
        "suite": cases.suite,
        "pattern": selection.pattern,
        "shard": "{}/{}".format(*selection.shard),
        "seed": selection.seed,
        "cases_digest": digest([case.id for case in cases.chosen]),
        **({"spec_digest": cases.spec.digest} if cases.spec else {}),
    }
