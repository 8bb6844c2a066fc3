"""A soak with the inputs and the files of Vitis AI's `test_dpu_runner_mt`."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from npuvet.errors import NpuvetError
from npuvet.formats import xmodel
from npuvet.formats.compiled import Compiled, ModelFile
from npuvet.jobs.load.driver import LoadDriver
from npuvet.jobs.load.soak import board_soak
from npuvet.jobs.load.stress import Stress
from npuvet.jobs.load.worker_group import Rules, WorkerGroup
from npuvet.jobs.load.workload import Candidate, Workload, workloads_of
from npuvet.jobs.models import Opener
from npuvet.judge.expectations import Criteria
from npuvet.judge.load import BadRun, Soak
from npuvet.link.matching import connection_for
from npuvet.reference.inputs.options import Inputs
from npuvet.tensor import Array

_MOST_SAVED = 1000  # wrong runs


@dataclass(frozen=True, kw_only=True)
class Settings:
    stress: Stress
    inputs: int
    """For each runner."""
    same_input: bool
    compares: bool
    saves_inputs: bool
    saves_errors: bool


def soak_subgraph(
    path: Path, subgraph: str, settings: Settings, opener: Opener, progress: Callable[[Soak], None]
) -> Soak:
    stress, criteria, whole = settings.stress, Criteria(), opener.open(path)
    if not isinstance(whole, Compiled) or whole.format != xmodel.FORMAT:
        raise NpuvetError(f"{path} is not an .xmodel.")
    (part,) = whole.parts({"subgraph": subgraph})
    candidate = Candidate(part.label, part, connection_for(part, None, opener.site, opener.timeout))
    with LoadDriver(criteria, None, opener.site) as driver:
        if settings.same_input:
            inputs = _ramp(part, Path(driver.enter_context(tempfile.TemporaryDirectory())))
        else:
            inputs = Inputs(count=stress.inputs_for(settings.inputs))
        workloads = workloads_of([candidate], settings.inputs, inputs, criteria, opener.reference)
        files = _Files(workloads[0], stress.cycles(len(workloads[0].inputs)))
        kept = _MOST_SAVED * settings.saves_errors
        rules = Rules(
            criteria=criteria, compares=settings.compares, kept=kept, saver=files.save_error
        )
        soak = board_soak(driver, workloads, stress, rules)
        if settings.saves_inputs:
            driver.callback(files.save_inputs, soak.groups[0], settings.inputs)
        return driver.drive(Soak, soak, progress)


def _ramp(model: ModelFile, folder: Path) -> Inputs:
    """Byte i is i mod 100."""
    ramps = ((np.arange(x.size) % 100).astype(x.type).reshape(x.shape or ()) for x in model.inputs)
    np.savez(folder / "ramp.npz", *ramps)
    return Inputs(files=[folder / "ramp.npz"])


class _Files:
    """An input's number in a name is its place in the runner's cycle."""

    def __init__(self, workload: Workload, cycles: Sequence[Sequence[int]]) -> None:
        self._batch, self._cycles = workload.batch, cycles
        self._errors = Counter[int]()

    def save_inputs(self, group: WorkerGroup, count: int) -> None:
        """As ever, they are the last runner's, and only the first tensor on each side."""
        cycle = self._cycles[-1]
        for place in range(count if group.first_run else 0):
            assert group.first_run is not None
            number = cycle[place % len(cycle)]
            pair = {
                "input": group.workload.inputs[number],
                "ouput": group.first_run.answers[number],
            }
            for role, arrays in pair.items():
                for slot, values in enumerate(np.split(arrays[0], self._batch)):
                    Path(f"ref_{role}_c_{place}_batch_{slot}.bin").write_bytes(values.tobytes())

    def save_error(
        self,
        workload: Workload,
        bad_run: BadRun,
        actual: Sequence[Array],
        expected: Sequence[Array],
    ) -> None:
        """Each wrong output of a run is an error of its own."""
        place = self._cycles[bad_run.worker].index(bad_run.input)
        for wrong, right in zip(actual, expected, strict=True):
            self._errors[bad_run.worker] += not np.array_equal(wrong, right)
            slots = zip(np.split(wrong, self._batch), np.split(right, self._batch), strict=True)
            for slot, (out, ref) in enumerate(slots):
                name = f"t{bad_run.worker}_{place}_batch_{slot}_{self._errors[bad_run.worker]}.bin"
                if not np.array_equal(out, ref):
                    Path(f"ref_{name}").write_bytes(ref.tobytes())
                    Path(f"out_{name}").write_bytes(out.tobytes())
