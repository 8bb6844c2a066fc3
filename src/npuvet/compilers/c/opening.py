"""Opens a network in C for a target: builds it, and asks it what the host cannot read."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from npuvet.compilers.c import code, fitting, interfaces, machines
from npuvet.compilers.c.linking import Linker
from npuvet.compilers.c.machines import Machine
from npuvet.compilers.c.toolchain import Toolchain
from npuvet.device.c.bundle import Bundle, Chip
from npuvet.errors import NpuvetError, quoted_lines
from npuvet.formats.c import tvm_stm32
from npuvet.formats.c.network import CNetwork, Description, Footprint
from npuvet.formats.network import MalformedError, Ports
from npuvet.link.device import Connection, Device
from npuvet.link.execution import execute
from npuvet.outcome import Ending, Outcome
from npuvet.tensor import Array

_ROOMY_STACK = 6 * machines.MIB


def open_network(
    path: Path, connection: Connection, source: Ports | None, includes: Sequence[Path] = ()
) -> CNetwork:
    """Raises NpuvetError if it cannot be built, or does not fit."""
    try:
        with (
            tempfile.TemporaryDirectory(prefix="npuvet-") as scratch,
            contextlib.closing(Device(connection)) as device,
        ):
            return _open(path, connection, source, includes, Path(scratch), device)
    except OSError as error:
        raise NpuvetError(f"cannot read {error.filename or path}: {error.strerror}.") from None
    except MalformedError as error:
        raise NpuvetError(f"cannot read {path}: {error}.") from None


def _open(
    path: Path,
    connection: Connection,
    source: Ports | None,
    includes: Sequence[Path],
    scratch: Path,
    device: Device,
) -> CNetwork:
    options = dict(connection.target.options)
    machine = machines.chosen(options) if connection.target.name == "cortex-m" else None
    toolchain = Toolchain.chosen(options, machine)
    if path.is_dir():
        found = code.of_folder(path, toolchain, scratch, options.get("skip", ""), includes)
    elif machine:
        raise NpuvetError(f"{path} is built already. Give cortex-m the folder of its C sources.")
    else:
        found = code.of_library(path, toolchain, scratch)
    entry = interfaces.find(found, options.get("entry", ""), options.get("name", ""))
    call = interfaces.call_of(entry, found, source)
    linker = Linker.prepare(found, call, toolchain, scratch, for_chip=machine is not None)
    probe = _Probe(device, f"the network {entry.name}", call.description)
    if machine:
        description, bundle, footprint = _on_chip(linker, machine, probe)
    else:
        files, footprint = linker.for_host(), None
        description = probe.description(files, None)
        bundle = description.bundle(files, probe.label)
    return CNetwork(
        description,
        bundle,
        interface=entry.interface.value,
        compiler=toolchain.version,
        footprint=footprint,
    )


@dataclass(frozen=True)
class _Probe:
    """Puts questions to a built program, in an agent."""

    device: Device
    label: str
    known: Description | None

    def description(self, files: Mapping[str, bytes], chip: Chip | None) -> Description:
        found = self.known
        if found is None:
            outcome = self._ask(Bundle(files, self.label, chip=chip, question="description"), [])
            if outcome.ending is not Ending.DONE:
                said = quoted_lines(outcome.log.splitlines()[-6:])
                raise NpuvetError(
                    f"{self.label} cannot describe itself: {outcome.message}. "
                    f"If it is not from TVM's STM32 emitter, give entry=NAME in --target.{said}"
                )
            found = tvm_stm32.read(outcome.runs[0])
        if not found.inputs or not found.outputs:
            raise MalformedError(f"{self.label} has no inputs, or no outputs")
        for edge in (*found.inputs, *found.outputs):
            if not all(0 < scale < np.inf for scale in edge.scales):
                raise MalformedError(f"{edge.name} has a scale that is not a number above 0")
            if edge.bytes >= 2**31:
                raise MalformedError(
                    f"{edge.name} has {edge.bytes:,} bytes, and the limit is 2 GiB"
                )
        return found

    def memory(self, bundle: Bundle) -> Sequence[int | None]:
        """The heap and stack of one run. If that fails, the run that is judged will tell why."""
        zeros = [np.zeros(each.shape, each.dtype) for each in bundle.inputs]
        outcome = self._ask(replace(bundle, question="memory"), zeros)
        return outcome.runs[0][0].tolist() if outcome.ending is Ending.DONE else (None, None)

    def _ask(self, bundle: Bundle, inputs: Sequence[Array]) -> Outcome:
        return execute(self.device, bundle.packed(), [inputs], stateful=False)


def _on_chip(
    linker: Linker, machine: Machine, probe: _Probe
) -> tuple[Description, Bundle, Footprint]:
    """It first runs where there is room for it, since only a run shows its stack and heap."""
    roomy = machines.ROOMY[machine.cpu]
    files, chip = linker.for_chip(roomy, _ROOMY_STACK)
    if chip.flash_bytes > roomy.flash.bytes or chip.static_bytes > roomy.ram.bytes - _ROOMY_STACK:
        fitting.require_fit(fitting.footprint(machine, linker.for_chip(machine, 0)[1]))
    description = probe.description(files, chip)
    bundle = replace(description.bundle(files, probe.label), chip=chip)
    heap, stack = probe.memory(bundle)
    stack_bytes = fitting.stack_share(fitting.footprint(machine, chip, heap, stack), bundle)
    files, chip = linker.for_chip(machine, stack_bytes)
    footprint = fitting.footprint(machine, chip, heap, stack)
    fitting.require_fit(footprint, bundle)
    return description, replace(bundle, files=files, chip=chip), footprint
