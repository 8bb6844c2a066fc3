"""Makes a target of a function or a class in the caller's own process.

It can close over anything, and so cannot be sent to an agent. The agent gets a plug-in that calls
back, through a socket in a private folder. Timeouts, workers and load then work as for any target.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import os
import re
import select
import socket
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from npuvet.device import foreign, proxy
from npuvet.device.boot import PACKAGE
from npuvet.device.target import IN_PROCESS
from npuvet.errors import ArgumentError
from npuvet.formats import CUTTABLE
from npuvet.link import plugins
from npuvet.tensor import Array

_METHODS = ("placement", "counters", "profile")
_NAMING = threading.Lock()


class Served:
    def __init__(self, target: Callable[..., Any]) -> None:
        self._target, self._is_class = target, inspect.isclass(target)
        self._takes_options = self._is_class and _takes(target, 2)
        if not (_takes(target, 2) or (self._is_class and _takes(target, 1))) or (
            self._is_class and not hasattr(target, "run")
        ):
            raise ArgumentError(
                "target takes a function of (model, inputs), or a class that is made from a "
                "model's bytes and has a method run(inputs)."
            )
        self._turn = threading.Condition()
        self._holder: socket.socket | None = None
        self._folder = tempfile.TemporaryDirectory(prefix="npuvet-")
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(address := os.path.join(self._folder.name, "target"))
        self._listener.listen()
        stem = re.sub(r"\W", "", getattr(target, "__name__", type(target).__name__))
        with _NAMING:
            names = (f"{stem}{number or ''}()" for number in range(len(plugins.SERVED) + 1))
            self.name = next(name for name in names if name not in plugins.SERVED)
            has_formats = hasattr(target, "FORMATS")
            plugin = plugins.Plugin(self.name, self._source(address), True, has_formats)
            plugins.SERVED[self.name] = plugin
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        del plugins.SERVED[self.name]
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._folder.cleanup()

    def _source(self, address: str) -> str:
        target = self._target
        formats = getattr(target, "FORMATS", [each.name for each in CUTTABLE])
        methods = [name for name in _METHODS if self._is_class and hasattr(target, name)]
        lines = [
            repr("A target in the process that called npuvet. It ends with that call."),
            f"from {PACKAGE}.proxy import model_class",
            f"FORMATS = {[formats] if isinstance(formats, str) else list(formats)!r}",
            *(f"{key} = {bool(getattr(target, key, False))}" for key in ("VIA_FLOAT", "FREE_AXES")),
            "THREADS = True",
            f"Model = model_class({address!r}, {methods!r})",
            f"def versions(): return {IN_PROCESS!r}",
        ]
        return "\n".join(lines)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):  # it was closed
            while True:
                link, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[link], daemon=True).start()

    def _serve(self, link: socket.socket) -> None:
        """One loaded model."""
        model: Any = None
        with contextlib.suppress(EOFError, OSError), link, link.makefile("rwb") as file:
            while True:
                request, arrays = proxy.receive(file)
                reply: dict[str, Any] = {"told": None}
                outputs: Sequence[Array] = ()
                try:
                    with self._alone(link):
                        if request["do"] == "load":
                            model = self._loaded(arrays[0].tobytes())
                        elif request["do"] == "run":
                            outputs = _arrays((model.run if self._is_class else model)(arrays))
                        elif hasattr(model, request["do"]):
                            reply["told"] = _plain(getattr(model, request["do"])())
                except BaseException as error:  # as pytest's own failures are
                    reply = {
                        "error": str(error) or type(error).__name__,
                        "trace": traceback.format_exc(),
                        "is_refusal": isinstance(error, NotImplementedError),
                    }
                proxy.send(file, reply, outputs)

    def _loaded(self, content: bytes) -> Any:
        if not self._is_class:
            return functools.partial(self._target, content)
        return self._target(content, *[{}] * self._takes_options)

    @contextlib.contextmanager
    def _alone(self, link: socket.socket) -> Iterator[None]:
        """Calls take turns, unless the target says `THREADS`. One that hung has lost its agent,
        whose end of the link is then closed, and gives up its turn."""
        with self._turn:
            while not getattr(self._target, "THREADS", False) and self._holder:
                if select.select([self._holder], [], [], 0)[0]:
                    break
                self._turn.wait(0.05)
            self._holder = link
        try:
            yield
        finally:
            with self._turn:
                self._holder = None if self._holder is link else self._holder
                self._turn.notify()


def _takes(target: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(target).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # a builtin that tells no signature
        pass
    return True


def _arrays(outputs: Any) -> list[Array]:
    outputs = list(outputs.values()) if isinstance(outputs, Mapping) else outputs
    arrays = [np.array(x) for x in (outputs if isinstance(outputs, list | tuple) else [outputs])]
    if not all(foreign.holds_numbers(array.dtype) for array in arrays):
        raise TypeError("a target must return an array of numbers, or a list of those")
    return arrays


def _plain(told: Any) -> Any:
    """As JSON can hold it."""
    return json.loads(
        json.dumps(told, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x))
    )
