"""The folder of a run: written as the run goes, so that it can be resumed after any ending."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from npuvet.errors import NpuvetError
from npuvet.files import content_of, unwritable, write_tree
from npuvet.judge.expectations import Baseline
from npuvet.judge.load import Bench, Load, Soak
from npuvet.judge.run import Run
from npuvet.judge.verdict import Result
from npuvet.reports.matrix import markdown
from npuvet.reports.profile import TRACE, trace
from npuvet.store import deqp
from npuvet.store.json_files import FORMAT, read_results
from npuvet.store.records import result_record, summary_record, track_record

MANIFEST, JOURNAL, SUMMARY, TRACKS = "run.json", "results.jsonl", "summary.json", "tracks.json"

_SUMMARIES = (SUMMARY, "results.csv", "failures.csv", "junit.xml", "support.md")
_MOST_COMPILER_BYTES = 1 << 30  # of the files of all failed cases together


class RunFolder:
    """Holds a lock on the folder until it is closed."""

    def __init__(self, path: Path, settings: Mapping[str, Any], *, resume: bool | None) -> None:
        """Refuses another run's folder. `settings` are all that a resumed run must share.

        `resume` is None for a job that has no such thing.
        """
        self._path, self._can_resume = path, resume is not None
        self._journalled = self._compiler_bytes = 0
        self._settings = json.loads(json.dumps(settings))
        with self._writing():
            path.mkdir(parents=True, exist_ok=True)
            self._directory = os.open(path, os.O_RDONLY)
        try:
            self._earlier = self._claim(bool(resume))
        except BaseException:
            self.close()
            raise

    def recovered(self) -> list[Result]:
        """The results that a resumed run already has. A damaged line's case will run again."""
        path = self._path / JOURNAL
        return read_results(path, skip_damaged=True) if os.path.exists(path) else []

    def begin(self, manifest: Mapping[str, Any], kept: Sequence[Result]) -> None:
        """Write a new run's manifest, or check a resumed one's, and start the journal."""
        with self._writing():
            if self._earlier is None:
                whole = {"format": FORMAT, **manifest, "settings": self._settings}
                self._replace(MANIFEST, json.dumps(whole, indent=2).encode() + b"\n")
            else:
                self._require_same(self._earlier["versions"], manifest["versions"])
            for name in _SUMMARIES:  # they would not be true of the run as it goes on
                (self._path / name).unlink(missing_ok=True)
            self._replace(JOURNAL, _lines(kept))
        self._journalled = len(kept)

    def append(self, results: Sequence[Result]) -> None:
        """Returns when the results would survive a power cut."""
        with self._writing():
            _write_through(self._path / JOURNAL, "ab", _lines(results))
        self._journalled += len(results)

    def keep_files(self, result: Result) -> Result:
        """Writes what the compiler left of a failed case. The result then says where."""
        self._compiler_bytes += sum(map(len, result.files.values()))
        if self._compiler_bytes > _MOST_COMPILER_BYTES:
            return result
        mark = hashlib.sha256(result.case.encode(errors="replace")).hexdigest()[:10]
        folder = f"compiler/{re.sub('[^A-Za-z0-9_]', '_', result.op)[:40]}-{mark}"
        with self._writing():
            write_tree(self._path / folder, result.files)
        return replace(result, compiler_files=folder)

    def snapshot(self, run: Load) -> None:
        """All that a soak or a bench has so far, which is what a power cut leaves of it."""
        with self._writing():
            record = {"format": FORMAT, "tracks": list(map(track_record, run.tracks))}
            self._replace(TRACKS, json.dumps(record).encode() + b"\n")

    def finish(self, run: Run, baseline: Baseline) -> None:
        from npuvet.reports.junit import junit_xml  # its library is slow to import

        if self._journalled != len(run.results):  # they came only now, or `append` was cut short
            with self._writing():
                self._replace(JOURNAL, _lines(run.results))
        if isinstance(run, Load):
            self.snapshot(run)
            if traced := trace(run.tracks):
                with self._writing():
                    self._replace(TRACE, traced)
        contents = [
            json.dumps({"format": FORMAT, **summary_record(run)}, indent=2).encode() + b"\n",
            deqp.results_csv(run.results).encode(),
            deqp.failures_csv(run, baseline).encode(),
            junit_xml(run),
        ]
        if run.command == "ops":
            contents.append(markdown(run).encode())
        with self._writing():
            for name, content in zip(_SUMMARIES, contents, strict=False):
                self._replace(name, content)

    def close(self) -> None:
        os.close(self._directory)

    def _claim(self, resume: bool) -> dict[str, Any] | None:
        """The manifest of the run that is here, if there is one."""
        try:
            fcntl.flock(self._directory, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise NpuvetError(
                f"another run is writing to {self._path}. Use another --out."
            ) from None
        names = (MANIFEST, JOURNAL, TRACKS, *_SUMMARIES)
        present = [name for name in names if os.path.exists(self._path / name)]
        if not present:
            return None
        if present[0] != MANIFEST:
            raise NpuvetError(f"{self._path} already holds a {present[0]}. Use another --out.")
        if not resume:
            cure = "Go on with --resume, or use" if self._can_resume else "Use"
            raise NpuvetError(f"{self._path} already holds a run. {cure} another --out.")
        try:
            earlier: dict[str, Any] = json.loads(content_of(self._path / MANIFEST))
            if earlier["format"] > FORMAT:
                raise NpuvetError(f"{self._path} is from a newer npuvet. Resume it with that one.")
            if earlier["command"] in (Soak.command, Bench.command):  # their settings are so few
                raise NpuvetError(f"{self._path} holds a {earlier['command']}. Use another --out.")
            self._require_same(earlier["settings"], self._settings)
            earlier["versions"] = dict(earlier["versions"])
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise NpuvetError(
                f"{self._path / MANIFEST} is not the manifest of a run. Use another --out."
            ) from None
        return earlier

    def _require_same(self, earlier: Mapping[str, Any], now: Mapping[str, Any]) -> None:
        for key, value in earlier.items():
            if now.get(key) != value:
                change = f"its {key} was {value}, and is now {now.get(key)}"
                if key.endswith(("_digest", "_sha256")):
                    change = f"its {key.rpartition('_')[0]} changed"
                raise NpuvetError(
                    f"cannot resume {self._path}: {change}. "
                    "Repeat the first command, or use another --out."
                )

    def _replace(self, name: str, content: bytes) -> None:
        """Leaves the old file or the new one, never a part."""
        draft = self._path / f".{name}.part"
        try:
            _write_through(draft, "wb", content)
            draft.replace(self._path / name)
        finally:
            draft.unlink(missing_ok=True)
        os.fsync(self._directory)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            is_begun = self._can_resume and os.path.exists(self._path / MANIFEST)
            cure = " Mend that and add --resume: finished results are kept." * is_begun
            raise unwritable(self._path, error, cure) from None


def culprit_folder(out: Path, name: str) -> Path:
    return out / "culprits" / name


def _write_through(path: Path, mode: str, content: bytes) -> None:
    with path.open(mode) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _lines(results: Sequence[Result]) -> bytes:
    return "".join(json.dumps(result_record(result)) + "\n" for result in results).encode()
