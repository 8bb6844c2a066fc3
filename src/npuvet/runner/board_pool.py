"""The boards of a check, each of which takes one model at a time."""

from __future__ import annotations

import contextlib
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from npuvet.errors import DeviceLostError, NpuvetError
from npuvet.judge.check import WHOLE
from npuvet.judge.expectations import Expectations
from npuvet.judge.verdict import Result, Verdict
from npuvet.link.device import Connection, Environment, LinkLostError
from npuvet.link.site import Site
from npuvet.runner.config import Standard
from npuvet.runner.rig import Rig
from npuvet.runner.scheduler import Roster, Rota


class Station:
    """One board, with a rig for each target."""

    def __init__(
        self,
        site: Site,
        connections: Sequence[Connection],
        standard: Standard,
        expectations: Expectations,
    ) -> None:
        self.board, self.rigs = site.board, dict[Connection, Rig]()
        with contextlib.ExitStack() as stack:
            for connection in dict.fromkeys(connections):
                target = connection.target
                arithmetic = replace(standard.arithmetic, via_float=target.via_float)
                own = replace(standard, format=target.format, arithmetic=arithmetic)
                rig = Rig.start(replace(connection, site=site), own, expectations, stack)
                if self.rigs:  # it starts again when its turn comes
                    rig.device.close()
                self.rigs[connection] = rig
            self.close = stack.pop_all().close
        found = [rig.environment for rig in self.rigs.values()]
        versions = {key: value for each in found for key, value in each.versions.items()}
        self.environment = Environment(versions, found[0].hardware)


# Checks the model of this name. It is told whether that is for the first time.
Work = Callable[[str, Station, bool], Iterator[Result]]


class Stations:
    def __init__(
        self,
        sites: Sequence[Site],
        connections: Sequence[Connection],
        standard: Standard,
        expectations: Expectations,
    ) -> None:
        self.roster, self._expectations = Roster(site.board for site in sites), expectations
        self._idle: list[Station] = []
        self._is_over, self._lock = False, threading.Lock()

        def start(site: Site) -> None:
            try:
                self._idle.append(station := Station(site, connections, standard, expectations))
                self.roster.add(site.board, station.environment)
            except NpuvetError as error:
                self.roster.miss(site.board, error)

        with contextlib.ExitStack() as unless_started:
            unless_started.callback(self.close)
            with ThreadPoolExecutor(len(sites)) as threads:
                list((threads.map if len(sites) > 1 else map)(start, sites))
            unless_started.pop_all()

    def results(self, names: Sequence[str], work: Work) -> Iterator[Sequence[Result]]:
        """From one board they come one by one, and from several a model at a time."""
        if len(self._idle) > 1:
            return self._shared(names, work)
        return ([result] for name in names for result in work(name, self._idle[0], True))

    def close(self) -> None:
        """A station that is at work is closed by its own thread, after its next result."""
        with self._lock:
            self._is_over = True
        while self._idle:
            self._idle.pop().close()

    def _shared(self, names: Sequence[str], work: Work) -> Iterator[Sequence[Result]]:
        rota, busy = Rota(self.roster, iter(names), str, self._condemn), 0
        ends = queue.SimpleQueue[tuple[Station, str, list[Result] | Exception]]()

        def check(station: Station, name: str, is_first: bool) -> None:
            found: list[Result] | Exception
            try:
                found = []
                for result in work(name, station, is_first):
                    found.append(result)
                    if self._is_over:
                        break
            except Exception as error:
                found = error
            with self._lock:
                if self._is_over or isinstance(found, Exception):
                    station.close()
                else:
                    self._idle.append(station)
            ends.put((station, name, found))

        while True:
            for station in list(self._idle):
                for name in rota.take(station.board, 1):
                    self._idle.remove(station)
                    task = station, name, not rota.is_second_opinion(name)
                    threading.Thread(target=check, args=task, daemon=True).start()
                    busy += 1
            if not busy:
                return
            (station, name, found), busy = ends.get(), busy - 1
            if isinstance(found, DeviceLostError | LinkLostError):
                yield rota.lose(station.board, found, [name], name)
                self.roster.require_one()
            elif isinstance(found, Exception):
                raise found
            else:
                yield rota.finish(station.board, name, found)

    def _condemn(self, name: str, reason: str) -> Result:
        result = Result(case=f"{name}/{WHOLE}", verdict=Verdict.CRASH, op=WHOLE, dtype="unknown")
        return self._expectations.settle(replace(result, diagnosis=reason))
