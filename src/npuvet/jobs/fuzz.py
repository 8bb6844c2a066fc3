"""The `fuzz` job: run random graphs on a target."""

from __future__ import annotations

import contextlib
import difflib
import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from npuvet import arguments
from npuvet.errors import NpuvetError
from npuvet.files import StrPath
from npuvet.jobs import given
from npuvet.jobs.pools import MOST_JOBS, SHRINK_SECONDS, canary_among, open_pool, require_sense
from npuvet.jobs.selection import Selection, searched
from npuvet.judge.expectations import Criteria
from npuvet.judge.fuzz import Fuzz, groups
from npuvet.judge.verdict import Result, Verdict
from npuvet.link.device import Connection
from npuvet.link.lab import Lab, sites
from npuvet.link.spec import TargetSpec
from npuvet.runner.config import RunConfig
from npuvet.runner.fuzzer import Budget, Fuzzer
from npuvet.runner.trial import named
from npuvet.store.recorder import RunRecorder, read_expectations, require_folder
from npuvet.suites.case import Case
from npuvet.suites.graphs.case import GraphCase
from npuvet.suites.graphs.generator import Generator
from npuvet.suites.graphs.scope import FEWEST_OPS, MOST_OPS, Scope
from npuvet.suites.graphs.spec import GRAPH, OPS
from npuvet.tensor import BY_NAME

COUNT = 1000
_MOST_COUNT = 10**8


@arguments.options
@dataclass(frozen=True, kw_only=True)
class Graphs:
    """Which graphs are drawn."""

    ops: Sequence[str] = ()
    types: Sequence[str] = ()
    """With none of these two, graphs have all that the target takes."""
    size: tuple[int, int] = (FEWEST_OPS, MOST_OPS)
    """The fewest and the most ops in a graph."""
    pattern: str | None = None
    """A regular expression that each id must have a match of."""
    shard: tuple[int, int] = (1, 1)
    """Each of N shards draws graphs of its own, and has its part of the count."""
    seed: int = 0

    def __post_init__(self) -> None:
        Selection(shard=self.shard, seed=self.seed)
        _require_known("op", self.ops, OPS)
        _require_known("type", self.types, BY_NAME)
        if not FEWEST_OPS <= self.size[0] <= self.size[1] <= MOST_OPS:
            raise NpuvetError(f"a graph has from {FEWEST_OPS} to {MOST_OPS} ops.")


@given.public
def fuzz_graphs(
    graphs: Graphs | None = None,
    criteria: Criteria | None = None,
    *,
    target: given.Target = "xnnpack",
    count: int | None = None,
    duration: float | None = None,
    python: StrPath | None = None,
    lab: Lab | None = None,
    cluster: str | None = None,
    timeout: float = Connection.timeout,
    jobs: int | None = None,
    fail_fast: bool = False,
    shrink: float = SHRINK_SECONDS,
    out: StrPath | None = None,
    resume: bool = False,
    progress: Callable[[Result, int, int | None], None] | None = None,
) -> Fuzz:
    """Run random graphs on a target, as `npuvet fuzz` does, and with the arguments of `run_ops`.

    It ends after `count` graphs or `duration` seconds, and with neither after 1,000 graphs.
    Failures are shrunk as they come, and for up to `shrink` seconds past the duration.
    """
    started, graphs, criteria = time.monotonic(), graphs or Graphs(), criteria or Criteria()
    spec = TargetSpec.for_cases(given.target(target))
    connections = [Connection(spec, site, timeout) for site in sites(python, lab)]
    require_sense(jobs, duration, shrink)
    require_folder(out, resume)
    config, total = RunConfig.for_cases(spec, criteria), _total(graphs, count, duration)
    generator, pattern = _generator(graphs, config), searched(graphs.pattern)
    expectations, stale = read_expectations(criteria, _canonical)
    settings = {
        "target": str(spec),
        **connections[0].site.settings,
        **vars(graphs),
        "shard": "{}/{}".format(*graphs.shard),
    }
    with contextlib.ExitStack() as stack:
        pool = open_pool(connections, cluster, jobs, MOST_JOBS)
        stack.callback(pool.close)
        recorder = RunRecorder(
            out, settings, criteria, expectations, resume=resume, started=started
        )
        stack.enter_context(recorder)
        environment = pool.start(config, expectations, canary_among(recorder.earlier))
        budget = Budget(count=total or math.inf, seconds=duration or math.inf, grace=shrink)
        fuzzer = Fuzzer(generator, pool.results, config, budget, pattern)

        def conclude(ended: Fuzz, may_use_device: bool) -> Fuzz:
            found = groups(ended.results)
            if may_use_device:
                folder = None if out is None else Path(out)
                found = pool.shrunk(found, ended.unexpected, shrink, folder)
            return replace(pool.boards.added_to(ended), groups=found, coverage=fuzzer.coverage)

        return recorder.follow(
            recorder.blank(Fuzz, [spec], environment.versions, stale_baseline=stale),
            fuzzer.results(recorder.earlier, expectations.baseline),
            hardware=environment.hardware,
            baseline=expectations.baseline,
            total=None if duration else total,
            fail_fast=fail_fast,
            progress=progress,
            conclude=conclude,
        )


def list_graphs(graphs: Graphs, *, target: str, count: int | None) -> list[str]:
    """The ids that a target would get if it took, and passed, all that its format has."""
    config = RunConfig.for_cases(TargetSpec.for_cases(target), Criteria())

    def passed(cases: Iterator[Case]) -> Iterator[list[Result]]:
        yield [Result(**named(case), verdict=Verdict.PASS) for case in cases]

    budget = Budget(count=_total(graphs, count, None) or 0)
    fuzzer = Fuzzer(_generator(graphs, config), passed, config, budget, searched(graphs.pattern))
    return [result.case for batch in fuzzer.results((), {}) for result in batch]


def _generator(graphs: Graphs, config: RunConfig) -> Generator:
    if config.format.is_compiled:
        raise NpuvetError("this target runs no graphs: it takes neither TFLite nor ONNX models.")
    scope = Scope(
        format=config.format,
        ops={op.lower() for op in graphs.ops},
        types={BY_NAME[name.lower()] for name in graphs.types},
        size=graphs.size,
        free_axes=config.free_axes,
    )
    if not scope.wanted:
        raise NpuvetError(f"{config.format} has none of those ops in those types.")
    return Generator(scope, "{} {}/{}".format(graphs.seed, *graphs.shard))


def _total(graphs: Graphs, count: int | None, duration: float | None) -> int | None:
    if count is None and duration:
        return None
    count, (part, parts) = COUNT if count is None else count, graphs.shard
    if not parts <= count <= _MOST_COUNT:
        raise NpuvetError(f"a count is from 1 to {_MOST_COUNT:,}, and no less than the shards.")
    return len(range(part - 1, count, parts))


def _canonical(name: str) -> str | None:
    with contextlib.suppress(ValueError):
        return GraphCase.parse(name).id if name.lower().startswith(f"{GRAPH}/") else None
    return None


def _require_known(what: str, names: Sequence[str], known: Collection[str]) -> None:
    for name in (name for name in names if name.lower() not in known):
        near = difflib.get_close_matches(name.lower(), list(known), 5)
        raise NpuvetError(
            f"there is no {what} {name[:80]!r}." + f" Try {', '.join(near)}." * bool(near)
        )
