"""What runs on a Dask worker: it builds, runs and judges cases from their ids."""

from __future__ import annotations

import contextlib
import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from npuvet.errors import DeviceLostError, NpuvetError
from npuvet.judge.expectations import Expectations
from npuvet.judge.run import Group
from npuvet.judge.verdict import Result
from npuvet.link.device import Connection, Device, Environment
from npuvet.reference.computing import computing
from npuvet.runner import shrink_groups
from npuvet.runner.config import Standard
from npuvet.runner.diagnoser import Detective
from npuvet.runner.health_check import Watch
from npuvet.runner.runner import examine
from npuvet.runner.scheduler import Loss
from npuvet.suites.catalog import find_case
from npuvet.version import __version__

_IDLE_SECONDS = 60  # after which an agent ends, in case its run was killed


@dataclass(frozen=True)
class Order:
    """All that is the same for each task of a run."""

    token: str
    version: str
    connection: Connection
    standard: Standard
    witness: str | None


@dataclass
class Delivery:
    worker: str
    environment: Environment | None = None
    results: list[Result] = field(default_factory=list)
    loss: Loss | None = None
    """Why there are no more results, and will be none from this worker."""


class _Seat:
    """An agent, which is kept from task to task."""

    def __init__(self, order: Order) -> None:
        if order.version != __version__:
            raise NpuvetError(f"it has npuvet {__version__}, and the run {order.version}.")
        self.device = Device(order.connection)
        self.environment = self.device.start()
        self.watch, self.detective = Watch(self.device, order.standard, order.witness), Detective()
        self.timer: threading.Timer | None = None


_idle: dict[str, list[_Seat]] = defaultdict(list)
_losses: dict[str, Loss] = {}  # or the next task would blame its cases for a dead device
_ended: set[str] = set()
_lock = threading.Lock()


def examine_lot(order: Order, ids: Sequence[str], expectations: Expectations) -> Delivery:
    from distributed import get_worker

    delivery = Delivery(get_worker().address, loss=_losses.get(order.token))
    if delivery.loss:
        return delivery
    seat = _taken(order.token)
    with contextlib.ExitStack() as unless_kept, computing():
        try:
            seat = seat or _Seat(order)
            unless_kept.callback(seat.device.close)
            delivery.environment, cases = seat.environment, list(map(find_case, ids))
            for result in examine(cases, seat.watch, order.standard, expectations, seat.detective):
                delivery.results.append(replace(result, board=delivery.worker))
        except (DeviceLostError, NpuvetError) as loss:
            delivery.loss = _losses[order.token] = loss.with_traceback(None)
        else:
            unless_kept.pop_all()
            _keep(order.token, seat)
    return delivery


def shrink(
    order: Order, groups: Sequence[Group], examples: Sequence[Result], seconds: float
) -> list[Group]:
    boards = {example.board: order.connection for example in examples}
    return shrink_groups.shrunk(groups, examples, boards, order.standard, seconds, None)


def end(token: str) -> None:
    """Dask cannot cancel a task that has begun, so such a task will close its own agent."""
    _ended.add(token)
    _release(token)


def _release(token: str) -> None:
    while seat := _taken(token):
        seat.device.close()


def _taken(token: str) -> _Seat | None:
    with _lock:
        if not _idle[token]:
            del _idle[token]
            return None
        seat = _idle[token].pop()
    if seat.timer:
        seat.timer.cancel()
    return seat


def _keep(token: str, seat: _Seat) -> None:
    seat.timer = threading.Timer(_IDLE_SECONDS, _release, [token])
    seat.timer.daemon = True
    with _lock:
        seat.timer.start()
        _idle[token].append(seat)
    if token in _ended:
        _release(token)
