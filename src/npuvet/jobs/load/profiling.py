"""Times a bench's model by op: with the runtime's profiler, or else each op alone."""

from __future__ import annotations

import contextlib
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from npuvet.device.carrying import State
from npuvet.device.profile import Kernel
from npuvet.formats.content import Content, as_bytes
from npuvet.formats.kernels import steps_of
from npuvet.formats.network import Network
from npuvet.formats.steps import Plan, Step
from npuvet.jobs.load.workload import Workload
from npuvet.judge.op_times import Extra, OpProfile, OpTime
from npuvet.link.device import Carried, Device
from npuvet.link.matching import content_for
from npuvet.outcome import Ending, Outcome
from npuvet.reference.answer import ReferenceOptions, cut_out
from npuvet.reference.computing import computing
from npuvet.reference.reference_pass import ReferencePass, Sample
from npuvet.reference.runtimes import ReferenceRuntimes

_PROFILED_MS, _FEWEST_RUNS, _MOST_RUNS = 1000, 5, 25
_LONGEST_MS = 1e9
_ALONE = (
    "so each op was timed alone. Nothing is then fused, and each time includes a call and the "
    "copying of its operands."
)


def profile_of(workload: Workload, p50_ms: float, runtimes: ReferenceRuntimes) -> OpProfile:
    """In an agent of its own, since a profiler slows the runtime down."""
    runs = min(max(int(_PROFILED_MS / p50_ms), _FEWEST_RUNS), _MOST_RUNS)
    with contextlib.closing(Device(workload.connection)) as device, computing():
        content, sample = _subject(workload, device)
        if content is None:
            return OpProfile(source="", note="Its last step could not be run by itself.")
        network = _network(workload, content)
        plan = Plan(network.sized([x.shape for x in sample])) if network else None
        device.submit(content, [sample], regardless=True, timed=runs, profiles=True)
        outcome = device.collect()
        found, why = _from_kernels(outcome, plan), "This target has no profiler"
        if outcome.ending is not Ending.DONE:
            why = f"Its profiler failed ({outcome.message[:200]})"
        elif found and plan and len(found.ops) < min(sum(x.computes for x in plan.steps), 2):
            why = "Its profiler does not tell the ops apart"
        elif found:
            return found
        if not plan:
            return OpProfile(source="", note=f"{why}, and a compiled model cannot be taken apart.")
        return _alone(plan, sample, device, runs, runtimes, f"{why}, {_ALONE}")


def _subject(workload: Workload, device: Device) -> tuple[Content | None, Sample]:
    """The largest input. Of a model that is fed its own state, the last step as a plain run."""
    carried = workload.content
    if not isinstance(carried, Carried):
        return carried, max(workload.vectors.samples, key=lambda x: sum(y.size for y in x))
    state, inputs = State(carried.wiring), list(workload.inputs[0])
    for number in workload.units[0]:
        inputs = state.inputs(workload.inputs[number])
        model = None if number else replace(carried, shows_state=True)
        device.submit(model, [workload.inputs[number]], regardless=True, keeps=True)
        if not (runs := device.collect().runs):
            return None, ()
        state.carry(runs[0])
    if not workload.model:
        return carried.models[state.phase.model], inputs
    return content_for(device.connection.target, workload.model, [inputs], is_asked=False), inputs


def _network(workload: Workload, content: Content) -> Network | None:
    format = workload.connection.target.format
    if workload.is_case and not format.is_compiled:
        network: Network = format.module("reader").read(as_bytes(content), Path())
        return network
    return workload.model if isinstance(workload.model, Network) else None


def _from_kernels(outcome: Outcome, plan: Plan | None) -> OpProfile | None:
    if not (
        kernels := [
            kernel for run in outcome.profile.runs for kernel in run if 0 <= kernel.ms < _LONGEST_MS
        ]
    ):
        return None
    if plan is None:
        others = [x for x in kernels if not x.is_transfer]
        ops = [
            OpTime(index=[*x.indices, n][0], op=x.kind, name=x.name, ms=x.ms, placement=_place(x))
            for n, x in enumerate(others)
        ]
        return OpProfile(
            source="profiler", ops=ops, extras=_extras(x for x in kernels if x.is_transfer)
        )
    if graph := outcome.profile.graph:
        kernels = list(plan.network.format.module("optimized").with_results(kernels, graph))
    pairs = list(zip(kernels, steps_of(kernels, plan), strict=True))
    by_first: dict[Step, list[tuple[Kernel, list[Step]]]] = {}
    for kernel, steps in (pair for pair in pairs if pair[1]):
        # What only prepares a product's operands or scales does not give the group its name.
        main = [x for x in steps if x.operation.macs] or [x for x in steps if not x.is_conversion]
        first = next((x for x in main if x.computes), steps[0])
        by_first.setdefault(first, []).append((kernel, steps))
    ops = [
        _op_time(
            first,
            [step for _, steps in own for step in steps],
            sum(kernel.ms for kernel, _ in own),
            _place(max((kernel for kernel, _ in own), key=lambda kernel: kernel.ms)),
        )
        for first, own in by_first.items()
    ]
    timed = {step for _, steps in pairs for step in steps}
    lost = [
        str(x.operation.index)
        for x in plan.steps
        if x.operation.macs and x.computes and x not in timed
    ]
    note = f"It gives no time for these ops that multiply: {', '.join(lost[:20])}." * bool(lost)
    extras = _extras(kernel for kernel, steps in pairs if not steps)
    return OpProfile(source="profiler", note=note, ops=ops, extras=extras)


def _place(kernel: Kernel) -> str:
    return "cpu" if kernel.is_on_cpu else "device"


def _extras(kernels: Iterator[Kernel]) -> list[Extra]:
    return [Extra(op=x.kind, name=x.name, ms=x.ms, is_transfer=x.is_transfer) for x in kernels]


def _op_time(first: Step, steps: Sequence[Step], ms: float, placement: str) -> OpTime:
    operation, every = first.operation, {step.operation for step in steps}
    macs = sum(each.macs or 0 for each in every)
    return OpTime(
        index=operation.index,
        op=operation.kind,
        name=operation.name,
        ms=ms,
        fused=sorted(each.index for each in every - {operation}),
        placement=placement,
        macs=macs,
        gops=2 * macs / ms / 1e6 if macs and ms else None,
    )


def _alone(
    plan: Plan, sample: Sample, device: Device, runs: int, runtimes: ReferenceRuntimes, note: str
) -> OpProfile:
    ops, lost = [], 0
    for answer in ReferencePass(plan, [sample], ReferenceOptions(), runtimes):
        if not (step := answer.step).computes:
            continue
        outcome = Outcome()
        if len(answer.operands) == len(step.inputs) and step.outputs:
            part, inputs = cut_out(plan, [step], step.outputs, answer.plain())
            device.submit(part.content, inputs, regardless=True, timed=runs)
            outcome = device.collect()
        if outcome.run_ms:
            placement = "device" if outcome.on_device else "cpu"
            ops.append(_op_time(step, [step], statistics.median(outcome.run_ms), placement))
        else:
            lost += 1
    note += f" {lost:,} of its ops could not be run alone, and have no time." * bool(lost)
    return OpProfile(source="alone", note=note, ops=ops)
