"""A running program around a network: its two pipes, its replies and its end."""

from __future__ import annotations

import contextlib
import enum
import os
import struct
import subprocess
import tempfile
import threading
from dataclasses import dataclass
from typing import Callable, NoReturn, Sequence

from ..load import vitals
from . import endings
from .bundle import PROGRAM, Bundle
from .replies import Kind, Reply

Command = Callable[[str, int, int], Sequence[str]]
"""The words that start a program, from its path and the numbers of its two pipes."""

_MARK = b"npuv"
_HEAD = struct.Struct("<4s3I")
_MOST_REPLY_BYTES = 1 << 24
_EXIT_SECONDS = 5
# A file that another thread's child holds open for writing, between fork and exec, cannot be run.
_STARTING = threading.Lock()


class Request(enum.IntEnum):
    DESCRIBE = 1
    OPEN = 2
    RUN = 3
    MEMORY = 4
    CLOSE = 5


@dataclass(frozen=True)
class Answer:
    values: Sequence[int]
    records: Sequence[Reply]


class Program:
    """It stays in its agent's process group, which the supervisor kills as one."""

    def __init__(self, bundle: Bundle, command: Command) -> None:
        self._bundle = bundle
        with tempfile.TemporaryDirectory(prefix="npuvet-") as folder:
            with _STARTING:
                self._start(folder, command)
            self.greeting = self._answer().values

    def _start(self, folder: str, command: Command) -> None:
        for name, content in self._bundle.files.items():
            with open(os.open(os.path.join(folder, name), os.O_CREAT | os.O_WRONLY), "wb") as file:
                file.write(content)
        (hears, requests), (replies, tells) = os.pipe(), os.pipe()
        self._requests, self._replies = os.fdopen(requests, "wb"), os.fdopen(replies, "rb")
        words = command(os.path.join(folder, PROGRAM), hears, tells)
        try:
            self._process = subprocess.Popen(words, pass_fds=(hears, tells))
        except OSError as error:
            raise endings.unstartable(error, folder) from None
        finally:
            os.close(hears)
            os.close(tells)
        if not self._bundle.chip:  # an emulator's memory says nothing of the network's
            vitals.CHILDREN.add(self._process.pid)

    @property
    def is_alive(self) -> bool:
        return not self._replies.closed

    def ask(self, request: Request, *pieces: bytes) -> Answer:
        """Raises RuntimeError or MisconductError. Ends the agent if the network dies."""
        if not self.is_alive:
            raise RuntimeError("the network has already failed")
        with contextlib.suppress(BrokenPipeError):  # its last reply will say why
            self._requests.writelines((struct.pack("<I", request), *pieces))
            self._requests.flush()
        return self._answer()

    def read(self, count: int) -> bytearray:
        data = bytearray(count)
        if self._replies.readinto(data) < count:
            self._die()
        return data

    def end(self) -> None:
        vitals.CHILDREN.discard(self._process.pid)
        self._process.kill()
        self._process.wait()
        self._replies.close()
        with contextlib.suppress(BrokenPipeError):
            self._requests.close()

    def _answer(self) -> Answer:
        records = []
        while (reply := self._reply()).kind is Kind.RECORD:
            records.append(reply)
        if reply.kind is not Kind.DONE:
            self.end()
            endings.stopped(reply, records, self._bundle)
        return Answer(reply.values, records)

    def _reply(self) -> Reply:
        mark, kind, count, size = _HEAD.unpack(self.read(_HEAD.size))
        if mark != _MARK or not 0 < kind <= len(Kind) or 4 * count + size > _MOST_REPLY_BYTES:
            self.end()
            endings.crash("the network spoiled the memory of the program around it")
        values = struct.unpack(f"<{count}I", self.read(4 * count))
        return Reply(Kind(kind), values, bytes(self.read(size)))

    def _die(self) -> NoReturn:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self.end()
        endings.died(self._process.returncode, self._bundle)
