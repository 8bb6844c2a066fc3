"""Feeds a model its own state from run to run. The host does the same for the reference."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Callable, Mapping, Sequence

import numpy as np

from .ports import Port
from .target import Placement, Session

NOTHING = np.empty(0, np.uint8)
"""In place of an array that a run does not get, or does not give."""


@dataclass(frozen=True)
class Slot:
    """A tensor of state, as it is when a sequence starts."""

    type: str
    shape: Sequence[int]
    zero: int = 0
    is_fixed: bool = False
    """Whether it keeps its size, where the model gives more or fewer entries than it takes."""
    shifts: bool = False
    """Whether it then holds the latest entries at its end, and not each at its position."""

    def after(self, old: Any, new: Any, position: int) -> Any:
        if not new.size:  # as a decoder gives for the part of its cache that is the encoder's
            return old
        if not self.is_fixed or new.shape == old.shape:
            return new
        axes = [n for n, (a, b) in enumerate(zip(old.shape, new.shape)) if a != b]
        if len(axes) != 1 or new.ndim != old.ndim:
            raise ValueError(f"it gave {list(new.shape)} for a cache of {list(old.shape)}")
        before, size, count = (slice(None),) * axes[0], old.shape[axes[0]], new.shape[axes[0]]
        if self.shifts:
            whole = new if count > size else np.concatenate([old, new], axes[0])
            return np.ascontiguousarray(whole[(*before, slice(-size, None))])
        whole = old.copy()
        whole[(*before, slice(position, position + count))] = new
        return whole


@dataclass(frozen=True)
class Phase:
    """One way to call the model, such as its prefill. Arrays go by their places among all that are
    held, of which the state comes first and then what is fed."""

    model: int
    inputs: Sequence[int]
    carried: Sequence[int]
    """For each output, the slot that it goes to, or -1."""
    shown: Sequence[int]
    """For each of the arrays that a run gives, the output that it is, or -1."""


@dataclass(frozen=True)
class Wiring:
    slots: Sequence[Slot]
    phases: Sequence[Phase]
    has_variables: bool = False
    """Whether the runtime itself keeps some of the state."""

    def record(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> Wiring:
        slots, phases = [Slot(**x) for x in record["slots"]], [Phase(**x) for x in record["phases"]]
        return cls(slots, phases, record["has_variables"])


def control(phase: int, position: int) -> Any:
    """The first of a run's arrays. At position 0 a sequence starts."""
    return np.array([phase, position], np.int32)


class State:
    """A run's arrays are its `control`, and then what is fed. NOTHING leaves one as it was."""

    def __init__(self, wiring: Wiring) -> None:
        self._wiring, self._position = wiring, 0
        self.phase = wiring.phases[0]
        self.clear()

    def clear(self) -> None:
        slots = enumerate(self._wiring.slots)
        self._held = {n: np.full(x.shape, x.zero, Port(x.type, None).dtype) for n, x in slots}
        self._has_run = False

    def inputs(self, run: Sequence[Any]) -> list[Any]:
        """The model's, for the `phase` that this run is in."""
        number, self._position = run[0].tolist()
        if not self._position and self._has_run:
            self.clear()
        self.phase, held, self._has_run = self._wiring.phases[number], self._held, True
        for place, array in enumerate(run[1:], len(self._wiring.slots)):
            if array.size:
                held[place] = array
        return [held[place] for place in self.phase.inputs]

    def carry(self, outputs: Sequence[Any]) -> None:
        held, slots, carried = self._held, self._wiring.slots, self.phase.carried
        if len(outputs) != len(carried):
            raise ValueError(f"it gave {len(outputs)} outputs, and the model has {len(carried)}")
        for place, array in zip(carried, outputs):
            if place >= 0:
                held[place] = slots[place].after(held[place], array, self._position)

    def shown(self, outputs: Sequence[Any]) -> list[Any]:
        return [NOTHING if place < 0 else outputs[place] for place in self.phase.shown]


class Carrying(Session):
    """Sessions of a model's phases, as one whose state stays here."""

    def __init__(
        self, wiring: Wiring, shows_state: bool, loads: Sequence[Callable[[], Session]]
    ) -> None:
        """With `shows_state`, a run gives all of the model's outputs."""
        self._state, self._wiring, self._shows_state = State(wiring), wiring, shows_state
        self._loads, self._has_run = loads, False
        self._sessions: list[Session] = []
        self._load()
        self._next = self._sessions[0]

    def _load(self) -> None:
        try:
            for load in self._loads:
                self._sessions.append(load())
        except Exception:
            self.close()
            raise

    def placement(self) -> Placement:
        every = [vars(session.placement()).values() for session in self._sessions]
        return Placement(*([op for ops in sides for op in ops] for sides in zip(*every)))

    def expect(self, inputs: Sequence[Any]) -> None:
        phase, position = inputs[0].tolist()
        if not position and self._has_run:
            self._state.clear()
            self._reset()
        self._next = self._sessions[self._wiring.phases[phase].model]

    def _reset(self) -> None:
        if self._wiring.has_variables and not all(each.reset() for each in self._sessions):
            before = self.placement()
            self.close()
            self._load()
            if (placement := self.placement()) != before:
                raise RuntimeError(f"{', '.join(placement.fallen_back)} now fell back to the CPU")

    def poison(self, run: int) -> bool:
        return self._next.poison(run)

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        self._has_run, state = True, self._state
        outputs = self._next.run(state.inputs(inputs))
        state.carry(outputs)
        return outputs if self._shows_state else state.shown(outputs)

    def counters(self) -> dict[str, float]:
        return self._next.counters()

    def close(self) -> None:
        while self._sessions:
            self._sessions.pop().close()
