"""An agent's process: messages with a deadline, the driver's output, and how it died."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import io
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from npuvet import device
from npuvet.device import boot, wire
from npuvet.errors import NpuvetError
from npuvet.tensor import Array

_LOG_BYTES = 1 << 14  # of a driver's output that are kept for each case: the end of it
_EXIT_SECONDS = 5


class AgentDiedError(Exception):
    """The message says how."""


@functools.cache
def _program() -> bytes:
    root = Path(device.__file__).parent
    sources = {
        ".".join((boot.PACKAGE, *path.relative_to(root).with_suffix("").parts)): path.read_text(
            "utf-8"
        )
        for path in root.rglob("*.py")
    }
    return f"{sources.pop(f'{boot.PACKAGE}.boot')}\nmain({sources!r})\n".encode()


class AgentProcess:
    """Each wait raises TimeoutError at its deadline, and AgentDiedError if the process is gone."""

    def __init__(self, python: str, timeout: float, variables: Mapping[str, str]) -> None:
        program = _program()
        # With -u, C's stdout is unbuffered too, so a driver's last words survive its crash.
        command = [python, "-u", "-c", f"import sys; exec(sys.stdin.buffer.read({len(program)}))"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        how = {"bufsize": 0, "start_new_session": True, "env": {**os.environ, **variables}}
        try:
            self._process = subprocess.Popen(command, **how, **pipes)  # type: ignore[call-overload]
        except OSError as error:
            raise NpuvetError(
                f"cannot run {python}: {error.strerror}. Give --python a Python interpreter."
            ) from None
        self._requests, self._replies, self._output = (
            getattr(self._process, name).fileno() for name in pipes
        )
        for pipe in (self._requests, self._replies, self._output):
            os.set_blocking(pipe, False)
            if sys.platform == "linux":
                with contextlib.suppress(PermissionError):  # past the user's quota
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)
        self._reader = io.BufferedReader(self._process.stdout)
        self._log = bytearray()
        self._output_open = True
        with contextlib.suppress(AgentDiedError, TimeoutError):  # the first receive will tell
            self._write([memoryview(program)], time.monotonic() + timeout)

    def send(self, request: dict[str, Any], arrays: Sequence[Array], timeout: float) -> None:
        self._write(wire.encode(request, arrays), time.monotonic() + timeout)

    def receive(self, timeout: float) -> tuple[dict[str, Any], list[Array]]:
        try:
            return wire.decode(functools.partial(self._fill, time.monotonic() + timeout))
        except wire.GarbledError as error:
            raise AgentDiedError(f"broke the link ({error})") from None

    def take_log(self) -> str:
        """What the driver has printed since the last call."""
        self._drain()
        text = self._log.decode(errors="replace")
        self._log.clear()
        return text

    def stop(self, grace: float = 0) -> None:
        """End the process, after giving it `grace` seconds to release its device."""
        with contextlib.suppress(AgentDiedError, TimeoutError):
            if grace:
                self.send({"do": "close"}, (), grace)
                deadline = time.monotonic() + grace
                while (left := deadline - time.monotonic()) > 0:  # it may still owe a reply
                    self.receive(left)
        self._process.stdin.close()
        try:
            self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:  # stuck in the kernel: there is no more to be done
            self._process.kill()
            self._process.wait()
        self._drain()
        self._output_open = False
        self._reader.close()
        self._process.stderr.close()

    def _write(self, pieces: list[memoryview], deadline: float) -> None:
        while pieces:
            try:
                written = os.writev(self._requests, pieces[:512])
            except BlockingIOError:
                self._wait(self._requests, select.POLLOUT, deadline)
                continue
            except BrokenPipeError:
                raise self._died() from None
            while pieces and written >= len(pieces[0]):
                written -= len(pieces.pop(0))
            if written:
                pieces[0] = pieces[0][written:]

    def _fill(self, deadline: float, buffer: memoryview) -> None:
        while buffer:
            count = self._reader.readinto(buffer)
            if count is None:
                self._wait(self._replies, select.POLLIN, deadline)
                continue
            if not count:
                raise self._died()
            buffer = buffer[count:]

    def _wait(self, pipe: int, event: int, deadline: float) -> None:
        left = deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        poll = select.poll()
        poll.register(pipe, event)
        if self._output_open:
            poll.register(self._output, select.POLLIN)
        if any(ready == self._output for ready, _ in poll.poll(min(left, 3600) * 1000)):
            self._drain()

    def _drain(self) -> None:
        if self._output_open:
            with contextlib.suppress(BlockingIOError):
                chunk = os.read(self._output, 1 << 20)
                self._output_open = bool(chunk)
                self._log += chunk
                del self._log[:-_LOG_BYTES]

    def _died(self) -> AgentDiedError:
        try:
            status = self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            return AgentDiedError("closed the link")
        # The agent's supervisor reports a signal as a shell does.
        number = status - 128 if status > 128 else -status
        if number in {known.value for known in signal.Signals}:
            return AgentDiedError(f"died of {signal.Signals(number).name}")
        return AgentDiedError(f"exited with status {status}")
