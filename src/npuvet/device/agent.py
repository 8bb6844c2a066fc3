"""The loop that loads and runs models for the host, in a process that is allowed to die."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import platform
import threading
import time
from typing import TYPE_CHECKING, Any, Callable, Iterator, Sequence

import numpy as np

from . import batches, wire
from .model_files import ModelStore
from .target import (
    MisconductError,
    RefusedError,
    Session,
    SpecMistakeError,
    Target,
    UnavailableError,
    UndefinedError,
    lacks_room,
)
from .targets import built_in

if TYPE_CHECKING:
    from .compiler import Compiler
    from .load.server import LoadServer
    from .load.worker import Worker


def serve(requests: int, replies: int, end_log: Callable[[], int] | None) -> None:
    _Agent(requests, replies, end_log).serve()


class _Agent:
    """Answers `open`, `store`, `trial`, `compile`, `close` and the load server's requests."""

    def __init__(self, requests: int, replies: int, end_log: Callable[[], int] | None) -> None:
        self._end_log = end_log
        self._requests = os.fdopen(requests, "rb")
        self._replies = os.fdopen(replies, "wb")
        self._target: Target | None = None
        self._compiler: Compiler | None = None
        self._server: LoadServer | None = None
        self._request_lock = threading.Lock()
        self._store = ModelStore()
        self._kept: Session | None = None

    def serve(self) -> None:
        self._reply("ready")
        while self._requests.peek(1):
            with self._request_lock:
                request, arrays = wire.decode(self._fill, read=self._read)
                if (action := request.pop("do")) == "close":
                    break
                if action == "open":
                    self._open(**request)
                elif action == "trial":
                    self._start_trial(arrays, **request)
                elif action == "store":
                    self._store.remove(request.pop("removed"))
                    self._store.append(chunk=arrays[0], **request)
                elif action == "compile":
                    self._compile(**request)
                else:
                    self._answer(getattr(self._load_server(), action), arrays, request)
        self._close_kept()
        if self._server:
            with self._request_lock:
                self._server.close()
        self._target = self._server = None

    def _load_server(self) -> LoadServer:
        from .load.server import LoadServer  # which most agents need not spend time on

        self._server = self._server or LoadServer(self._request_lock)
        return self._server

    def _answer(self, method: Callable[..., Any], arrays: list[Any], request: Any) -> None:
        """What the method adds to the arrays goes back."""
        given = len(arrays)
        fields = method(arrays, **request)
        self._reply("done", arrays[given:], **fields)

    def _open(
        self,
        target: str,
        options: dict[str, str] | None,
        source: str | None,
        compiling: dict[str, Any] | None = None,
    ) -> None:
        """With no options, only look for the runtime. A plug-in comes as its `source`."""
        try:
            kind = built_in(target) if source is None else _plugin(target, source)
            if compiling is not None:
                self._open_compiler(kind, options, **compiling)
                return
            versions = kind.versions()
            if options is None:
                kind.look_for_device()
            else:
                self._target = kind(options)
                versions.update(self._target.driver())
        except UnavailableError as error:
            self._reply("unavailable", message=str(error))
            return
        versions.update(python=platform.python_version(), numpy=np.__version__)
        self._reply("opened", versions=versions, hardware=_hardware(), boot=_boot())

    def _open_compiler(
        self, target: type[Target], options: dict[str, str] | None, module: str, **processor: str
    ) -> None:
        """A `module` holds a compiler that needs all of npuvet, and this Python then has that."""
        from .compiler import Processor

        kind = importlib.import_module(module).COMPILERS[target.name] if module else target.compiler
        assert kind is not None
        versions = kind.versions()
        build: dict[str, str] = {}
        if options is not None:
            self._compiler = compiler = kind(options, Processor(**processor))
            build = compiler.build()
        self._reply("opened", versions={**versions, **build}, is_known_build=bool(build))

    def _compile(self, folder: str) -> None:
        from .compiling import compile_in

        assert self._compiler is not None
        self._reply(**compile_in(folder, self._compiler))

    def _start_trial(
        self,
        arrays: list[Any],
        models: list[Any],
        carrying: dict[str, Any] | None,
        runs: int,
        worker: int | None,
        timed: int = 0,
        profiles: bool = False,
        **how: bool,
    ) -> None:
        """A `worker` is started for it, and keeps the session. With no `models`, the session that
        the last trial kept goes on."""
        assert self._target is not None
        self._target.is_profiling = profiles
        load: Callable[[], Session] | None = None
        if models:
            self._close_kept()
            loads = [self._loading(self._target, each, arrays) for each in models]
            load = _carrying(loads, **carrying) if carrying else loads[0]
        trial = functools.partial(self._trial, load, wire.grouped(arrays, runs), timed=timed)
        if worker is None:
            trial(None, **how)
        else:
            assert load is not None
            added = self._load_server().add_worker(worker, load, not self._target.threads)
            added.thread.submit(trial, added, **how).result()

    def _loading(self, target: Target, model: Any, arrays: list[Any]) -> Callable[[], Session]:
        """A model is a path, the number and name of a stored file, or else the next array."""
        if model is None:
            return functools.partial(target.load, arrays.pop(0))
        return lambda: target.load_file(
            model if isinstance(model, str) else self._store.path(*model)
        )

    def _close_kept(self) -> None:
        session, self._kept = self._kept, None
        if session:
            session.close()

    def _trial(
        self,
        load: Callable[[], Session] | None,
        samples: Sequence[Sequence[Any]],
        worker: Worker | None,
        *,
        regardless: bool,
        anew: bool,
        keeps: bool,
        timed: int,
    ) -> None:
        """Load a model, run it on each set of inputs and close it, unless the agent `keeps` it.

        A model of which the device took nothing is run only `regardless`. With `anew`, it is
        loaded for each run. The last inputs are then `timed` in so many more runs, and the reply
        has those times in place of any outputs.

        Each step is reported as it ends, a run by a mere beat, so that the host can time it.
        Outputs come last, when the host is ready for them, since a full pipe would hold up the
        next run.
        """
        outputs: list[Any] = []
        session: Session | None = None
        counters: dict[str, float] = {}
        times: dict[str, Any] = {}
        started, seconds, is_poisoned = time.perf_counter(), [], False
        try:
            session, self._kept = load() if load else self._kept, None
            assert session is not None
            seconds.append(time.perf_counter() - started)
            placement, batch = session.placement(), session.batch
            self._reply("loaded", **vars(placement), batch=batch)
            samples = samples if placement.on_device or regardless else []
            answers: list[Any] = []
            for run, inputs in enumerate(batches.joined(samples, batch), 1):
                if anew and answers and load:
                    session.close()
                    session = None
                    session = load()
                session.expect(inputs)
                is_poisoned, started = session.poison(run), time.perf_counter()
                answers.append(session.run(inputs))
                seconds.append(time.perf_counter() - started)
                self._send([wire.BEAT])
            outputs = [x for slot in batches.parted(answers, batch)[: len(samples)] for x in slot]
            if timed and answers:
                times, outputs = self._times(session, inputs, timed)
            ending, message = "done", session.unchecked
            counters = session.counters() if answers else {}
            if worker:
                worker.session, worker.runs, session = session, len(answers), None
            elif keeps:
                self._kept, session = session, None
        except RefusedError as error:
            ending, message = "refused", str(error)
        except MisconductError as error:
            ending, message = "misconduct", str(error)
        except UndefinedError as error:
            ending, message = "undefined", str(error)
        except SpecMistakeError as error:
            ending, message = "mistake", str(error)
        except Exception as error:
            ending = "no room" if lacks_room(error) else "error"
            message = str(error) or type(error).__name__
        if session:
            session.close()
        if self._end_log:
            self._end_log()
        self._reply(
            ending,
            outputs,
            message=message,
            seconds=seconds[:2],
            is_poisoned=is_poisoned,
            counters=counters,
            **times,
        )

    def _times(
        self, session: Session, inputs: Sequence[Any], count: int
    ) -> tuple[dict[str, Any], list[Any]]:
        run_ms: list[float] = []

        def turns() -> Iterator[None]:
            for _ in range(count):
                started = time.perf_counter()
                yield
                run_ms.append(1000 * (time.perf_counter() - started))
                self._send([wire.BEAT])

        assert self._target is not None
        kind = type(session) if self._target.is_profiling else Session
        found = kind.profile(session, inputs, turns())
        times = {"run_ms": run_ms, "kernels": list(map(vars, found.medians()))}
        return times, [np.frombuffer(found.graph, np.uint8)]

    def _fill(self, buffer: memoryview) -> None:
        if self._requests.readinto(buffer) < len(buffer):
            raise SystemExit

    def _read(self, count: int) -> bytes:
        if len(content := self._requests.read(count)) < count:
            raise SystemExit
        return content

    def _reply(self, event: str, arrays: Sequence[Any] = (), **fields: Any) -> None:
        self._send(wire.encode({"event": event, **fields}, arrays))

    def _send(self, pieces: Sequence[Any]) -> None:
        self._replies.writelines(pieces)
        self._replies.flush()


def _carrying(
    loads: list[Callable[[], Session]], wiring: dict[str, Any], shows_state: bool
) -> Callable[[], Session]:
    from .carrying import Carrying, Wiring  # which most agents need not spend time on

    return functools.partial(Carrying, Wiring.of(wiring), shows_state, loads)


def _plugin(name: str, source: str) -> type[Target]:
    from .plugin import loaded  # which most agents need not spend time on

    return loaded(name, source)


def _boot() -> str:
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        return file.read()
    return ""


def _hardware() -> dict[str, str]:
    facts = {"system": f"{platform.system()} {platform.release()}", "machine": platform.machine()}
    if os.path.exists("/proc/cpuinfo"):
        with open("/proc/cpuinfo", errors="replace") as lines:
            for key, _, value in (line.partition(":") for line in lines):
                if key.strip() in ("model name", "Model", "Hardware"):
                    return {**facts, "processor": value.strip()}
    return facts
