"""The `Model` of a plug-in that passes each call on to a target in the user's own process."""

from __future__ import annotations

import functools
import socket
from typing import Any, Sequence

import numpy as np

from . import wire


def send(link: Any, header: dict[str, Any], arrays: Sequence[Any] = ()) -> None:
    link.writelines(wire.encode(header, arrays))
    link.flush()


def receive(link: Any) -> tuple[dict[str, Any], list[Any]]:
    """Raises EOFError."""

    def fill(buffer: memoryview) -> None:
        if link.readinto(buffer) < len(buffer):
            raise EOFError

    return wire.decode(fill)


class _Proxy:
    address: str

    def __init__(self, content: bytes, options: dict[str, str]) -> None:
        with socket.socket(socket.AF_UNIX) as own:
            own.connect(self.address)
            self._link: Any = own.makefile("rwb")
        self._ask("load", [np.frombuffer(content, np.uint8)])

    def run(self, inputs: Sequence[Any]) -> Any:
        return self._ask("run", inputs)[1]

    def close(self) -> None:
        with self._link:
            self._ask("close")

    def _told(self, method: str) -> Any:
        return self._ask(method)[0]

    def _ask(self, method: str, arrays: Sequence[Any] = ()) -> tuple[Any, list[Any]]:
        send(self._link, {"do": method}, arrays)
        reply, outputs = receive(self._link)
        if "error" in reply:
            print(reply["trace"])
            raise (NotImplementedError if reply["is_refusal"] else RuntimeError)(reply["error"])
        return reply["told"], outputs


def model_class(address: str, methods: Sequence[str]) -> type[_Proxy]:
    """With those of a plug-in's optional methods that the user's target has."""
    told = {name: functools.partialmethod(_Proxy._told, name) for name in methods}
    return type("Model", (_Proxy,), {"address": address, **told})
