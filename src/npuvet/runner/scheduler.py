"""Shares work between boards, so that each piece gets one result, whichever boards are lost."""

from __future__ import annotations

import itertools
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from npuvet.errors import DeviceLostError, NpuvetError
from npuvet.judge.expectations import Expectations
from npuvet.judge.ruling import unfinished
from npuvet.judge.run import Board
from npuvet.judge.verdict import FAILURES, Names, Result, Verdict
from npuvet.link.device import Environment, LinkLostError
from npuvet.outcome import Ending, Outcome, Reason
from npuvet.store.recorder import AnyRun

Piece = TypeVar("Piece")
Loss = DeviceLostError | NpuvetError

_PACKS = 8  # in a batch


class Boards:
    """The boards of a run, and what became of each."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = list(dict.fromkeys(names))
        self.environments: dict[str, Environment] = {}
        self.losses: dict[str, Loss] = {}

    @property
    def live(self) -> list[str]:
        return [name for name in self._names if name not in self.losses]

    @property
    def has_dead_device(self) -> bool:
        return any(isinstance(loss, DeviceLostError) for loss in self.losses.values())

    def add(self, name: str, environment: Environment | None) -> None:
        if environment:
            self.environments.setdefault(name, environment)
        if name not in self._names:
            self._names.append(name)

    def miss(self, name: str, error: NpuvetError) -> None:
        """A run starts without a board that is down. Anything else is a mistake to mend first."""
        if not isinstance(error, LinkLostError) or error.is_refusal:
            raise error
        self.losses[name] = error

    def first_environment(self) -> Environment:
        """Raises NpuvetError if no board has started."""
        if not self.live:
            raise NpuvetError("\n".join(dict.fromkeys(map(str, self.losses.values()))))
        return self.environments[self.live[0]]

    def require_one(self) -> None:
        if len(self._names) == 1 and self.losses:
            raise self.losses[self._names[0]]
        if not self.live:
            error = DeviceLostError if self.has_dead_device else LinkLostError
            raise error("every board is lost. Bring one back and use --resume.")

    def added_to(self, run: AnyRun) -> AnyRun:
        """A dead device fails a run, even if the other boards have finished it."""
        unknown = Environment({}, {})
        boards = [
            Board(name=name, **vars(self.environments.get(name, unknown)), lost=self._why(name))
            for name in self._names
            if name
        ]
        return replace(run, boards=boards, device_lost=run.device_lost or self.has_dead_device)

    def _why(self, name: str) -> str:
        loss = self.losses.get(name, "")
        return loss.finding if isinstance(loss, DeviceLostError) else str(loss)


@dataclass(frozen=True)
class Extent:
    """How much there is to do, by which batches for packing are sized."""

    cases: int | None = None
    deadline: float = math.inf

    def batch(self, pack: int, workers: int, rate: float) -> int:
        """Enough for full packs of each opset, within a worker's share of the cases and the time.

        Before its `rate` is known, a case counts as a second.
        """
        share = math.inf if self.cases is None else math.ceil(self.cases / workers)
        left = self.deadline - time.monotonic()
        return int(max(min(_PACKS * pack, share, rate * left / 3 if rate else left / 2), 1))


class Scheduler(Generic[Piece]):
    """A piece that fails is tried on a second board too, before its results are given out."""

    def __init__(
        self,
        boards: Boards,
        pieces: Iterator[Piece],
        names: Callable[[Piece], Names],
        expectations: Expectations,
    ) -> None:
        self._boards, self._fresh, self._names = boards, pieces, names
        self._expectations = expectations
        self._waiting: dict[str | None, deque[Piece]] = defaultdict(deque)  # by who must not get it
        self._held: dict[str, tuple[str, Sequence[Result]]] = {}
        self._victims: dict[str, str] = {}

    def take(self, board: str, count: int) -> list[Piece]:
        taken: list[Piece] = []
        for origin, queue in self._waiting.items():
            while queue and origin != board and len(taken) < count:
                taken.append(queue.popleft())
        return [*taken, *itertools.islice(self._fresh, count - len(taken))]

    def is_second_opinion(self, piece: Piece) -> bool:
        return self._names(piece)["case"] in self._held

    def finish(self, board: str, piece: Piece, results: Sequence[Result]) -> Sequence[Result]:
        """Those that are final now."""
        if self._held and (held := self._held.pop(self._names(piece)["case"], None)):
            return _compared(held[1], {result.case: result for result in results}, board)
        if any(map(_needs_second_opinion, results)) and len(self._boards.live) > 1:
            self._held[self._names(piece)["case"]] = board, results
            self._waiting[board].append(piece)
            return []
        return results

    def lose(
        self, board: str, loss: Loss, pieces: Sequence[Piece], at_hand: Piece | None
    ) -> list[Result]:
        """Its pieces go to the others. One that kills boards must not go round the whole lab."""
        self._boards.losses[board], final = loss, list[Result]()
        was_at_work = isinstance(loss, DeviceLostError) or getattr(loss, "was_at_work", False)
        for piece in pieces:
            name, is_suspect = self._names(piece)["case"], was_at_work and piece is at_hand
            if name in self._held:
                if is_suspect:
                    final += self._held.pop(name)[1]
                else:
                    self._waiting[self._held[name][0]].append(piece)
            elif is_suspect and self._victims.setdefault(name, board) != board:
                final.append(self._crash(piece, self._victims[name], board))
            else:
                self._waiting[None].append(piece)
        for origin, queue in self._waiting.items():
            while queue and origin is not None and set(self._boards.live) <= {origin}:
                final += self._held.pop(self._names(queue.popleft())["case"])[1]
        return final

    def _crash(self, piece: Piece, first: str, second: str) -> Result:
        said = f"it took the whole board down, on {first} and then here"
        ruling = unfinished(Outcome(Ending.CRASH, said, Reason.BOARD_DOWN))
        return self._expectations.settle(Result(**self._names(piece), **vars(ruling), board=second))


def _needs_second_opinion(result: Result) -> bool:
    is_failure = result.unexpected and result.verdict in FAILURES
    return is_failure and result.reason is not Reason.BOARD_DOWN


def _compared(first: Sequence[Result], second: Mapping[str, Result], board: str) -> list[Result]:
    right = (Verdict.PASS, Verdict.UNEXPECTED_PASS)
    passed = {case for case, result in second.items() if result.verdict in right}
    return [
        replace(x, passes_on=board) if x.case in passed and _needs_second_opinion(x) else x
        for x in first
    ]
