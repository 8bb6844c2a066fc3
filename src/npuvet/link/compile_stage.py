"""A target's compiler as the host sees it: give it models ahead of time, and take the results."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import sys
import tempfile
from collections import OrderedDict
from dataclasses import replace
from pathlib import Path

import msgspec
import platformdirs

from npuvet.cache_folder import CacheFolder, source_digest
from npuvet.device.compiler import LOG
from npuvet.device.compiling import RESULT, SOURCE
from npuvet.device.target import UNCACHED
from npuvet.errors import CompileStageError, NpuvetError
from npuvet.link import replies
from npuvet.link.agent import Agent, AgentLostError, Connection, Environment
from npuvet.outcome import Compilation, Ending

CACHE_VARIABLE = "NPUVET_COMPILE_CACHE"

_TIMEOUTS = 10  # of a load or an inference, which one compilation may take
_LOG_BYTES = 1 << 14  # that a result has
_MOST_FILE_BYTES = 1 << 25  # that are kept of one compilation, the smallest files first
_RECENT, _RECENT_BYTES = 64, 1 << 28
_STAGE = "while compiling"
# C is built by npuvet's own code, which lies above the link. So only the agent imports it.
_FOR_C = "npuvet.compilers.c.generated"


class CompileStage:
    """Its agent starts again after a crash or a hang, and works through models in their order."""

    def __init__(self, connection: Connection, runtime: Environment, *, only_probe: bool) -> None:
        """It compiles for the processor of that `runtime`. Raises NpuvetError."""
        target, own = connection.target, connection.site
        site, is_c = own.of_compiler, target.kind.compiler is None
        if is_c:
            site = replace(site, python=sys.executable, has_npuvet=True)
        timeout = own.compiling.timeout or _TIMEOUTS * connection.timeout
        self._connection, self._only_probe = Connection(target, site, timeout), only_probe
        self._compiling = {
            "module": _FOR_C * is_c,
            "machine": runtime.hardware.get("machine", ""),
            "core": "" if own.board else own.emulate.partition(",")[0] or "host",
        }
        self._pending: dict[str, Path] = {}
        self._recent = OrderedDict[str, Compilation]()
        self._folder: tempfile.TemporaryDirectory[str] | None = None

        agent = self._new_agent()
        self._agent: Agent | None = agent
        self.versions, self._disk = agent.environment.versions, None
        if limit := int(own.compiling.cache_megabytes * 2**20):
            if agent.is_known_build:
                self._disk = CacheFolder(cache_folder(), ".npuvet-compiled", limit)
            elif not only_probe:
                self.versions = {**self.versions, **UNCACHED}
        # For `host`, the code is for this very processor, and a home folder may serve others.
        how = (str(target), target.plugin and target.plugin.source, site.variables, self.versions)
        where = (self._compiling, runtime.hardware.get("processor"))
        self._salt = repr((how, where, _named_files(str(target)))).encode() + source_digest()

    def ahead(self, model: bytes) -> None:
        """Has it compiled while the caller does other work."""
        self._request(self._key(model), model)

    def compiled(self, model: bytes) -> Compilation:
        """Raises CompileStageError where the compiler is not to blame, as for a full disk."""
        self._request(key := self._key(model), model)
        while key in self._pending:
            self._receive()
        found = self._recent[key]
        if found.ending not in (Ending.DONE, Ending.REFUSED):  # a second try must be a new one
            del self._recent[key]
        return found

    def close(self) -> None:
        """Ends its agent, and drops what that has not finished. The next model starts another."""
        agent, self._agent = self._agent, None
        if agent:
            agent.close(at_once=bool(self._pending))
        self._pending.clear()
        if self._folder:
            self._folder.cleanup()
            self._folder = None
        if self._disk and self._disk.has_grown:
            self._disk.trim()

    def _key(self, model: bytes) -> str:
        digest = hashlib.sha256(self._salt)
        digest.update(model)
        return digest.hexdigest()

    def _new_agent(self) -> Agent:
        return Agent(self._connection, only_probe=self._only_probe, compiling=self._compiling)

    def _started(self) -> Agent:
        if self._agent is None:
            try:
                self._agent = self._new_agent()
            except NpuvetError as error:
                raise CompileStageError(str(error)) from None
            for folder in self._pending.values():
                self._agent.ask("compile", folder=str(folder))
        return self._agent

    def _request(self, key: str, model: bytes) -> None:
        if key in self._recent:
            self._recent.move_to_end(key)
        elif self._disk and key not in self._pending and (kept := self._disk.read(key)):
            self._remember(key, msgspec.msgpack.decode(kept, type=Compilation))
        elif key not in self._pending:
            agent = self._started()
            try:
                self._folder = self._folder or tempfile.TemporaryDirectory(
                    prefix="npuvet-", ignore_cleanup_errors=True
                )
                folder = Path(tempfile.mkdtemp(dir=self._folder.name))
                (folder / SOURCE).write_bytes(model)
            except OSError as error:
                raise _no_room(error.strerror or "") from None
            self._pending[key] = folder
            agent.ask("compile", folder=str(folder))

    def _receive(self) -> None:
        """The result of the first model that is pending."""
        agent, (key, folder) = self._started(), next(iter(self._pending.items()))
        try:
            reply = agent.read(replies.Compiled, agent.hear(_STAGE)[0], _STAGE)
        except AgentLostError as lost:
            self._agent = None
            found = Compilation(ending=lost.ending, message=str(lost).replace(f" {_STAGE}", ""))
        else:
            found = self._read(reply, folder)
        files = _files(folder)
        log = files.get(LOG, b"")[-_LOG_BYTES:].decode(errors="replace")
        found = replace(found, files=files, log=log.replace(f"{folder}/", ""))
        del self._pending[key]
        shutil.rmtree(folder, ignore_errors=True)
        self._remember(key, found)
        # An error may be that of a licence server or of a full disk, and is never kept.
        if self._disk and found.ending in (Ending.DONE, Ending.REFUSED):
            self._disk.write(key, msgspec.msgpack.encode(found))

    def _read(self, reply: replies.Compiled, folder: Path) -> Compilation:
        said = " ".join(reply.message[:4000].replace(f"{folder}/", "").split())
        said = said.encode(errors="replace").decode()
        if reply.event in ("no room", "unavailable"):
            self.close()
            if reply.event == "no room":
                raise _no_room(said[:200])
            name = self._connection.target.name
            raise CompileStageError(f"the compiler of {name} cannot go on: {said}.")
        return Compilation(
            ending=Ending(reply.event),
            message=said,
            content=(folder / RESULT).read_bytes() if reply.event == "done" else b"",
            ops=reply.ops,
            estimates=reply.estimates,
            seconds=reply.seconds,
        )

    def _remember(self, key: str, found: Compilation) -> None:
        """For second tries, canaries and further workers, with or without the cache."""
        self._recent[key] = found
        while len(self._recent) > 2 and (
            len(self._recent) > _RECENT or sum(map(_size, self._recent.values())) > _RECENT_BYTES
        ):
            self._recent.popitem(last=False)


def cache_folder() -> Path:
    named = os.environ.get(CACHE_VARIABLE)
    return Path(named) if named else platformdirs.user_cache_path("npuvet") / "compiled"


def _named_files(options: str) -> list[tuple[int, int]]:
    """An option may name a file of settings, whose change must not meet earlier results."""
    paths = filter(os.path.isfile, map(os.path.expanduser, re.split(r"[\s,='\"]", options)))
    return [(status.st_size, status.st_mtime_ns) for status in map(os.stat, paths)]


def _files(folder: Path) -> dict[str, bytes]:
    found = (x for x in folder.rglob("*") if x.name not in (SOURCE, RESULT) and x.is_file())
    files, room = {}, _MOST_FILE_BYTES
    for size, path in sorted((path.stat().st_size, path) for path in found):
        if size <= room:
            name = os.fsencode(path.relative_to(folder)).decode(errors="replace")
            files[name], room = path.read_bytes(), room - size
        elif path == folder / LOG:
            with path.open("rb") as file:
                file.seek(max(size - _LOG_BYTES, 0))
                files[LOG] = file.read(_LOG_BYTES)
    return files


def _size(found: Compilation) -> int:
    return len(found.content) + sum(map(len, found.files.values()))


def _no_room(cause: str) -> CompileStageError:
    return CompileStageError(
        f"cannot write a temporary file for the compiler: {cause}. "
        "Make room, or name another folder in TMPDIR."
    )
