"""The `soak` job: whether a target stays right under load."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

from npuvet.errors import NpuvetError
from npuvet.files import StrPath
from npuvet.jobs.load.board_soak import BoardSoak
from npuvet.jobs.load.driver import KEPT, LoadDriver
from npuvet.jobs.load.multi_board import MultiBoardSoak
from npuvet.jobs.load.stress import Stress
from npuvet.jobs.load.worker_group import Rules, WorkerGroup
from npuvet.jobs.load.workload import Workload, WorkloadBuilder, candidates
from npuvet.jobs.models import Opener
from npuvet.judge.criteria import Criteria
from npuvet.judge.load import Soak
from npuvet.link.device import Connection, Environment
from npuvet.link.lab import Lab, sites
from npuvet.link.load_client import LoadClient
from npuvet.reference.inputs.options import Inputs
from npuvet.reference.source_file import Reference


def soak_models(
    models: Sequence[StrPath],
    inputs: Inputs | None = None,
    criteria: Criteria | None = None,
    stress: Stress | None = None,
    *,
    reference: Reference | None = None,
    use_reference: bool = True,
    target: str | None = None,
    python: StrPath | None = None,
    lab: Lab | None = None,
    timeout: float = Connection.timeout,
    out: StrPath | None = None,
    progress: Callable[[Soak], None] | None = None,
) -> Soak:
    """Run models, folders of them or case ids at once, as `npuvet soak` does.

    Raises NpuvetError for bad input, or a target that cannot start. `progress` gets the soak so
    far, a few times a second.
    """
    criteria, stress = criteria or Criteria(), stress or Stress()
    if criteria.baseline:
        raise NpuvetError("a soak takes no baseline.")
    boards = sites(python, lab)
    found = candidates(models, Opener(target, reference, boards[0], timeout))
    with contextlib.ExitStack() as stack:
        driver = stack.enter_context(LoadDriver(criteria, out, boards[0]))
        with WorkloadBuilder.open(
            inputs or Inputs(), criteria, reference, use_reference=use_reference
        ) as builder:
            workloads = [builder.prepare(each, stress.inputs) for each in found]
        soaks = []
        for site in boards:
            client = LoadClient(processes=stress.processes, lock=stress.lock)
            stack.callback(client.close)
            own = [each.on(site) for each in workloads]
            started = start_agents(client, own, stress.workers)
            groups = [
                WorkerGroup(
                    x, client, started[x.connection], rules_for(x, criteria, stress, driver)
                )
                for x in own
            ]
            soaks.append(BoardSoak(groups, client, stress, boards=len(boards)))
        if len(boards) > 1:
            return driver.drive(Soak, MultiBoardSoak(soaks, stress.fail_fast), progress)
        return driver.drive(Soak, soaks[0], progress)


def start_agents(
    client: LoadClient, workloads: Sequence[Workload], workers: int
) -> dict[Connection, Environment]:
    started: dict[Connection, Environment] = {}
    for connection in (each.connection for each in workloads for _ in range(workers)):
        if connection not in started:
            started[connection] = client.start(connection)
        elif not client.is_threaded(connection):
            try:
                client.start(connection)
            except NpuvetError as error:
                raise NpuvetError(f"it starts in one process, but not in more: {error}") from None
    return started


def rules_for(workload: Workload, criteria: Criteria, stress: Stress, driver: LoadDriver) -> Rules:
    return Rules(
        criteria=criteria,
        nondeterministic=stress.nondeterministic,
        # A model with a state gives its first answer again only when it is loaded anew.
        reload=1 if workload.is_stateful else stress.reload,
        kept=KEPT,
        saver=driver.save,
    )
