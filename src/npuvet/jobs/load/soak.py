"""The `soak` job: whether a target stays right under load."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

from npuvet.errors import NpuvetError
from npuvet.files import StrPath
from npuvet.jobs.load.board_soak import Soaking
from npuvet.jobs.load.driver import KEPT, Conductor
from npuvet.jobs.load.multi_board import Everywhere
from npuvet.jobs.load.stress import Stress
from npuvet.jobs.load.worker_group import Rules, Team
from npuvet.jobs.load.workload import Workload, Workshop, candidates
from npuvet.jobs.models import Opener
from npuvet.judge.criteria import Criteria
from npuvet.judge.load import Soak
from npuvet.link.device import Connection, Environment
from npuvet.link.lab import Lab, sites
from npuvet.link.load_client import Crew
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
        conductor = stack.enter_context(Conductor(criteria, out, boards[0]))
        with Workshop.open(
            inputs or Inputs(), criteria, reference, use_reference=use_reference
        ) as workshop:
            workloads = [workshop.prepare(each, stress.inputs) for each in found]
        soakings = []
        for site in boards:
            crew = Crew(processes=stress.processes, lock=stress.lock)
            stack.callback(crew.close)
            own = [each.on(site) for each in workloads]
            started = start_agents(crew, own, stress.workers)
            teams = [
                Team(x, crew, started[x.connection], rules_for(x, criteria, stress, conductor))
                for x in own
            ]
            soakings.append(Soaking(teams, crew, stress, boards=len(boards)))
        if len(boards) > 1:
            return conductor.conduct(Soak, Everywhere(soakings, stress.fail_fast), progress)
        return conductor.conduct(Soak, soakings[0], progress)


def start_agents(
    crew: Crew, workloads: Sequence[Workload], workers: int
) -> dict[Connection, Environment]:
    started: dict[Connection, Environment] = {}
    for connection in (each.connection for each in workloads for _ in range(workers)):
        if connection not in started:
            started[connection] = crew.start(connection)
        elif not crew.is_threaded(connection):
            try:
                crew.start(connection)
            except NpuvetError as error:
                raise NpuvetError(f"it starts in one process, but not in more: {error}") from None
    return started


def rules_for(
    workload: Workload, criteria: Criteria, stress: Stress, conductor: Conductor
) -> Rules:
    return Rules(
        criteria=criteria,
        nondeterministic=stress.nondeterministic,
        # A model with a state gives its first answer again only when it is loaded anew.
        reload=1 if workload.is_stateful else stress.reload,
        kept=KEPT,
        keeper=conductor.save,
    )
