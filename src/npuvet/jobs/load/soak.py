"""The `soak` job: whether a target stays right under load."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from npuvet.errors import NpuvetError
from npuvet.files import StrPath
from npuvet.jobs import given
from npuvet.jobs.load.board_soak import BoardSoak, MultiBoardSoak
from npuvet.jobs.load.driver import LoadDriver
from npuvet.jobs.load.stress import Stress
from npuvet.jobs.load.worker_group import Rules, WorkerGroup
from npuvet.jobs.load.workload import Workload, candidates, workloads_of
from npuvet.jobs.models import Opener
from npuvet.judge.expectations import Criteria
from npuvet.judge.load import Soak
from npuvet.link.device import Connection, Environment
from npuvet.link.lab import Lab, sites
from npuvet.link.load_client import LoadClient


@given.public
def soak_models(
    models: given.Models,
    inputs: given.AnyInputs | None = None,
    criteria: Criteria | None = None,
    stress: Stress | None = None,
    *,
    reference: given.AnyReference | None = None,
    use_reference: bool = True,
    target: given.Target | None = None,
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
    models, inputs, target = given.models(models), given.inputs(inputs), given.target(target)
    reference = given.reference(reference)
    criteria, stress = criteria or Criteria(), stress or Stress()
    if criteria.baseline:
        raise NpuvetError("a soak takes no baseline.")
    boards = sites(python, lab)
    found = candidates(models, Opener(target, reference, boards[0], timeout))
    with LoadDriver(criteria, out, boards[0]) as driver:
        workloads = workloads_of(
            found,
            stress.inputs,
            inputs,
            criteria,
            reference,
            driver.runtimes,
            use_reference=use_reference,
        )
        soaks = [
            board_soak(
                driver, [each.on(site) for each in workloads], stress, driver.rules, len(boards)
            )
            for site in boards
        ]
        if len(boards) > 1:
            return driver.drive(Soak, MultiBoardSoak(soaks, stress.fail_fast), progress)
        return driver.drive(Soak, soaks[0], progress)


def board_soak(
    driver: LoadDriver, workloads: Sequence[Workload], stress: Stress, rules: Rules, boards: int = 1
) -> BoardSoak:
    """Starts the agents of one board, among so many."""
    client, groups = driver.client(processes=stress.processes, lock=stress.lock), []
    started = _start_agents(client, workloads, stress.workers)
    for each in workloads:
        # A model with a state gives its first answer again only when it is loaded anew.
        reload = 1 if each.is_stateful else stress.reload
        if each.sequences:  # and a new load has no state, so it comes between two sequences
            reload += -reload % len(each.inputs)
        own = replace(rules, nondeterministic=stress.nondeterministic, reload=reload)
        groups.append(WorkerGroup(each, client, started[each.connection], own))
    return BoardSoak(groups, client, stress, boards)


def _start_agents(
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
