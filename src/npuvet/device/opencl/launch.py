"""A loaded plan: binds its arguments, runs its kernels and checks what they touched."""

from __future__ import annotations

import math
import time
from typing import Any, Callable, Sequence

import numpy as np

from ..target import MisconductError, Placement, RefusedError, Session
from . import signature
from .driver import Driver
from .memory import Buffer, Image, Memory
from .plan import Argument, Plan, Stage
from .signature import Parameter

Binding = Callable[[Sequence[Any]], Any]  # from a run's inputs and the constants to an argument


class Launch(Session):
    """Raises MistakeError for a plan that does not fit its source."""

    def __init__(self, driver: Driver, plan: Plan) -> None:
        if plan.precision == "fp16" and not plan.spec and not driver.has_half:
            raise RefusedError("this device has no cl_khr_fp16")
        self._driver, self._plan, self._run = driver, plan, 0
        self._memories: dict[int, Memory] = {}
        started = time.perf_counter()
        built = [driver.kernel(plan.source, stage) for stage in plan.stages]
        self._counters = {"build_ms": 1000 * (time.perf_counter() - started)}
        self._stages = []
        for stage, (kernel, parameters) in zip(plan.stages, built):
            given = zip(parameters, signature.matched(stage, parameters))
            self._stages.append((stage, kernel, [self._bound(stage, *each) for each in given]))
            self._require_room(stage, kernel)

    def placement(self) -> Placement:
        return Placement([stage.name for stage in self._plan.stages], [])

    def poison(self, run: int) -> bool:
        self._run = run
        return True

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        given, memories = [*inputs, *self._plan.constants], self._memories.values()
        copies = [
            each.fill(None if (at := each.operand.source) is None else given[at], self._run)
            for each in memories
        ]
        launches = [self._launched(*each, given) for each in self._stages]
        self._driver.queue.finish()
        for launch in launches:
            launch.wait()  # which raises if the device gave up on it
        outputs = {}
        for memory in memories:
            try:
                values, event = memory.fetch()
            except MisconductError as error:
                names = " or ".join(stage.name for stage in self._plan.stages)
                raise MisconductError(f"{names} {error}") from None
            copies.append(event)
            if memory.operand.result is not None:
                outputs[memory.operand.result] = values
        self._counters.update(device_ms=_milliseconds(launches), transfer_ms=_milliseconds(copies))
        return [outputs[place] for place in sorted(outputs)]

    def counters(self) -> dict[str, float]:
        flops, spent = self._plan.flops, self._counters.get("device_ms")
        return {**self._counters, **({"gflops": flops / spent / 1e6} if flops and spent else {})}

    def close(self) -> None:
        self._stages, self._memories = [], {}

    def _bound(self, stage: Stage, parameter: Parameter, argument: Argument) -> Binding:
        cl = self._driver.cl
        if argument.kind == "operand" and parameter.kind == "value":
            operand = self._plan.operands[argument.value]
            if (source := operand.source) is None or operand.result is not None:
                raise signature.mistake(stage, parameter, f"it cannot take {operand.name}")
            return lambda given: signature.by_value(stage, parameter, given[source])
        value: Any = np.zeros(1, np.uintp)  # NULL, as which not every pyopencl takes None
        if argument.kind == "operand":
            value = self._memory(stage, parameter, argument.value).handle
        elif argument.kind == "value":
            value = signature.by_value(stage, parameter, argument.value)
        elif argument.kind == "local":
            value = cl.LocalMemory(argument.value)
        elif argument.kind == "sampler":
            addressing = getattr(cl.addressing_mode, argument.value.upper())
            value = cl.Sampler(self._driver.context, False, addressing, cl.filter_mode.NEAREST)
        return lambda _: value

    def _memory(self, stage: Stage, parameter: Parameter, place: int) -> Memory:
        operand, kind = self._plan.operands[place], Image if parameter.kind == "image" else Buffer
        dtype = signature.stored_type(stage, parameter, operand)
        if dtype.name == "float16" and self._plan.precision != "fp16":
            raise signature.mistake(stage, parameter, 'half needs precision = "fp16" in the spec')
        if place not in self._memories:
            if operand.result is not None and parameter.is_read_only:
                raise signature.mistake(stage, parameter, "it is read-only, and so no output")
            label = f"`{parameter.name}`" + f" ({operand.name})" * (operand.name != parameter.name)
            self._memories[place] = kind(self._driver, operand, dtype, label)
        memory = self._memories[place]
        if not isinstance(memory, kind):
            raise signature.mistake(stage, parameter, "it cannot be both a buffer and an image")
        most = self._driver.device.max_constant_buffer_size
        if parameter.is_constant and isinstance(memory, Buffer) and memory.size > most:
            raise RefusedError(f"`{parameter.name}` passes this device's constant memory")
        return memory

    def _require_room(self, stage: Stage, kernel: Any) -> None:
        """A launch that is too large for this device may be right on another."""
        device, info = self._driver.device, self._driver.cl.kernel_work_group_info
        most = kernel.get_work_group_info(info.WORK_GROUP_SIZE, device)
        if (items := math.prod(stage.local_size or ())) > most:
            raise RefusedError(f"{stage.name} has groups of {items}, and the device allows {most}")
        local = sum(each.value for each in stage.arguments.values() if each.kind == "local")
        if local > device.local_mem_size:
            raise RefusedError(f"{stage.name} asks for more local memory than the device has")

    def _launched(
        self, stage: Stage, kernel: Any, bindings: Sequence[Binding], given: Sequence[Any]
    ) -> Any:
        cl, sizes, group = self._driver.cl, tuple(stage.global_size), stage.local_size
        for place, binding in enumerate(bindings):
            kernel.set_arg(place, binding(given))
        try:
            return cl.enqueue_nd_range_kernel(
                self._driver.queue, kernel, sizes, group and tuple(group)
            )
        except cl.Error as error:
            is_uneven = any(size % each for size, each in zip(sizes, group or ()))
            reason = f"its local size {group} does not divide its global size {list(sizes)}"
            raise RuntimeError(
                f"{stage.name} did not start: {reason if is_uneven else error}"
            ) from None


def _milliseconds(events: Sequence[Any]) -> float:
    return float(sum(event.profile.end - event.profile.start for event in events)) / 1e6
