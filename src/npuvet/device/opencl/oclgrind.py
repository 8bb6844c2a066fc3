"""A second run of a plan in Oclgrind, a simulator that sees stray reads and races."""

from __future__ import annotations

import contextlib
import dataclasses
import glob
import multiprocessing
import os
import re
import shutil
import signal
import tempfile
from typing import Any, Sequence

from ..extras import how_to_add
from ..target import MisconductError, UnavailableError
from . import driver
from .launch import Launch
from .plan import Plan

_SECONDS = 30
_LIBRARY = "liboclgrind-rt-icd*.so"
_LINE_MARK = re.compile(r'^#line ([0-9]+) "(.*)"$', re.MULTILINE)
_PLACE = re.compile(r"At line ([0-9]+) .*")
_MISSING = (
    "there is no Oclgrind. Install Debian's oclgrind, or give oclgrind= the path of "
    f"liboclgrind-rt-icd.so. Or: {how_to_add('oclgrind')}"
)


class Oclgrind:
    """It has a process of its own, which must start before this one first calls OpenCL.

    A process lists its drivers only once, and Oclgrind's LLVM need not get on with another's.
    """

    def __init__(self, cl: Any, path: str) -> None:
        forking = multiprocessing.get_context("fork")
        self._link, theirs = forking.Pipe()
        forking.Process(target=_serve, args=(cl, path, theirs, self._link), daemon=True).start()
        theirs.close()
        self.version = ""
        with contextlib.suppress(EOFError):
            self.version = self._link.recv()
        if not self.version:
            raise UnavailableError(_MISSING)

    def check(self, plan: Plan, inputs: Sequence[Any]) -> str:
        """Why it could not check the plan, if so. Raises MisconductError with what it found."""
        try:
            # Oclgrind would follow the marks for its line numbers, but not for its quotations.
            self._link.send(
                (dataclasses.replace(plan, source=_LINE_MARK.sub("", plan.source)), inputs)
            )
            log, trouble = self._link.recv()
        except (EOFError, OSError):
            return "it has died"
        report = log.strip()
        if not report or report.startswith("OCLGRIND FATAL ERROR"):  # for what it cannot simulate
            return " ".join(report.split())[:200] or str(trouble)
        places = []
        for place in _PLACE.finditer(report):
            origin, text = _origin(plan.source, int(place[1]))
            places.append(origin)
            print(f"{origin}: {text}")
        what = re.sub(r" at (\w+) memory address \w+", r" in \1 memory", report.partition("\n")[0])
        where = f", at {' and '.join(dict.fromkeys(places))}" if places else ""
        raise MisconductError(f"Oclgrind found: {what[0].lower()}{what[1:]}{where}")


def _origin(source: str, number: int) -> tuple[str, str]:
    """The file and line that a line of the joined source came from, and its text."""
    lines = source.split("\n")[:number] or [""]
    for back, line in enumerate(reversed(lines[:-1])):
        if mark := _LINE_MARK.match(line):
            return f"{mark[2]}:{int(mark[1]) + back}", lines[-1].strip()
    return f"line {number}", lines[-1].strip()


def _installed() -> str:
    """The library beside the `oclgrind` command. That of the extra needs no path."""
    command = shutil.which("oclgrind")
    if not command:
        return ""
    prefix = glob.escape(os.path.dirname(os.path.dirname(os.path.realpath(command))))
    patterns = (os.path.join(prefix, x, _LIBRARY) for x in ("lib*", "lib*/oclgrind", "lib/*-gnu*"))
    return next((path for pattern in patterns for path in sorted(glob.glob(pattern))), "")


def _serve(cl: Any, path: str, link: Any, other_end: Any) -> None:
    other_end.close()
    for name in [name for name in os.environ if name.startswith("OCLGRIND_")]:
        del os.environ[name]  # which could send its findings elsewhere, or skip work-groups
    os.environ.update(OCLGRIND_DATA_RACES="1", OCLGRIND_MAX_ERRORS="1", OCLGRIND_NUM_THREADS="1")
    if path := path or _installed():
        os.environ.update(OCL_ICD_VENDORS=path, OCL_ICD_FILENAMES=path)  # for either loader
    with contextlib.suppress(EOFError, UnavailableError):
        simulator = driver.Driver(cl, driver.choose(cl, driver.OCLGRIND, ""))
        simulator.needs_guards = False  # they would hide an overrun from it
        link.send(simulator.device.driver_version)
        while True:
            link.send(_simulated(simulator, *link.recv()))


def _simulated(simulator: driver.Driver, plan: Plan, inputs: Sequence[Any]) -> tuple[str, str]:
    """Oclgrind's log, and why the run did not end, if it did not."""
    try:
        launch = Launch(simulator, plan)
    except Exception as error:  # the device has built it, so the lack is Oclgrind's
        return "", str(error)
    # Oclgrind falls silent for good after so many findings, so each run gets a fresh copy of it.
    with tempfile.TemporaryFile() as log:
        if not (child := os.fork()):
            status = 1
            try:
                os.dup2(log.fileno(), 2)
                signal.alarm(_SECONDS)
                launch.run(inputs)
                status = 0
            finally:
                os._exit(status)
        status = os.waitpid(child, 0)[1]
        log.seek(0)
        text = log.read(1 << 16).decode(errors="replace")
    if os.WIFSIGNALED(status) and os.WTERMSIG(status) == signal.SIGALRM:
        return text, f"it took more than {_SECONDS} s"
    return text, "its run broke off" * bool(status)
