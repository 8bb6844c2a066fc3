"""The models of a check, all read and found usable before any is run."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from npuvet.errors import NpuvetError
from npuvet.files import StrPath
from npuvet.formats.compiled import Compiled, ModelFile
from npuvet.formats.content import MOST_MODEL_BYTES
from npuvet.formats.network import MalformedError, Network
from npuvet.formats.steps import Plan
from npuvet.jobs.check import selection
from npuvet.jobs.models import Opener
from npuvet.judge.check import EXPECT, STEPS, WHOLE, op_id, part_name
from npuvet.link.device import Connection
from npuvet.link.matching import connection_for, parts_of, sole_part
from npuvet.link.spec import TargetSpec
from npuvet.reference import preparation
from npuvet.reference.inputs import sources
from npuvet.reference.inputs.options import Inputs, require_plain
from npuvet.reference.sequence.feed import Feed
from npuvet.reference.sequence.layout import DECODE
from npuvet.reference.sequence.trajectory import judged_network


@dataclass(frozen=True)
class Entry:
    """A file, one of its signatures, or one of the parts that it has for the device."""

    path: str
    connection: Connection
    ids: Sequence[str]
    """Of the results that are asked for."""
    other_ids: Sequence[str]
    """Of the ops that are not, which a baseline may still name."""
    fingerprint: str
    read: Callable[[], ModelFile | Feed]
    cost: float
    """Of checking it, as `selection.cost` counts."""
    is_divisible: bool
    """Whether several workers can share it."""
    note: str = ""
    """That only some of its ops are judged one by one."""


class _Files:
    """Opens model files, and keeps only the last. A copy of it may go to another process."""

    def __init__(self, opener: Opener, folder: Path | None = None) -> None:
        self._opener, self._folder = opener, folder or Path()
        self.open = functools.lru_cache(maxsize=1)(lambda path: opener.open(self._folder / path))

    def __reduce__(self) -> tuple[object, ...]:
        return _Files, (self._opener, self._folder.absolute())

    def part(self, path: Path, place: int) -> ModelFile:
        return parts_of(self.open(path), self._opener.target)[place]

    def signature(self, path: Path, signature: str, left_out: Sequence[str]) -> Network:
        whole = self.open(path)
        assert isinstance(whole, Network)
        network = whole.signature(signature) if signature else whole
        network.left_out = left_out
        return network

    def feed(self, path: Path, inputs: Inputs, target: TargetSpec) -> Feed:
        return Feed(self._folder / path, self.open(path), inputs, target)


def fingerprint(model: ModelFile | Feed, inputs: Inputs) -> str:
    return model.fingerprint if isinstance(model, Feed) else preparation.fingerprint(model, inputs)


def list_entries(
    files: Mapping[str, Path],
    opener: Opener,
    inputs: Inputs,
    expect: Sequence[StrPath],
    ops: Sequence[str] = (),
) -> dict[str, Entry]:
    """By name. Only the last file that was read stays in memory."""
    lister = _Lister(_Files(opener), opener, inputs, expect, ops)
    entries: dict[str, Entry] = {}
    for name, path in files.items():
        whole = lister.files.open(path)
        try:
            if inputs.steps:
                entries[name] = lister.of_steps(name, path, whole)
            elif isinstance(whole, Compiled):
                entries |= lister.of_parts(name, path, whole)
            else:
                entries |= lister.of_signatures(name, path, whole)
        except NpuvetError as error:
            raise NpuvetError(f"{path}: {error}") from None
    if unused := [word for word in ops if word not in lister.used]:
        raise NpuvetError(
            f"--ops {unused[0]!r} picks no op. Give an index, a range such as 4-9, a type or a "
            "name. An op that reads only constants goes with the ops that use it, and a compiled "
            "model cannot be taken apart."
        )
    # With --ops, a model in which nothing is picked is left out.
    return {
        name: each for name, each in entries.items() if not ops or each.ids[0] != f"{name}/{WHOLE}"
    }


@dataclass(frozen=True)
class _Lister:
    files: _Files
    opener: Opener
    inputs: Inputs
    expect: Sequence[StrPath]
    ops: Sequence[str]
    used: set[str] = field(default_factory=set)
    """Those of the words in `ops` that have picked something."""

    def of_parts(self, name: str, path: Path, whole: Compiled) -> dict[str, Entry]:
        target, entries = self.opener.target, {}
        # Input files are one part's.
        parts = [sole_part(whole, target)] if self.inputs.files else parts_of(whole, target)
        for place, part in enumerate(parts):
            shown = part_name(str(path), part) if len(parts) > 1 else str(path)
            read = functools.partial(self.files.part, path, place)
            entries[part_name(name, part)] = self._entry(name, shown, part, read)
        return entries

    def of_signatures(self, name: str, path: Path, whole: Network) -> dict[str, Entry]:
        """Each that can be run on these inputs. If none can, the first one's error is raised."""
        entries: dict[str, Entry] = {}
        errors: list[NpuvetError] = []
        left_out: list[str] = []  # the first entry tells of them
        for signature in ("", *whole.other_signatures):
            words = f"signature {signature}" if signature else "the first subgraph"
            if entries and self.expect:
                left_out.append(f"{words} (--expect holds the outputs of only one)")
                continue
            try:
                part = whole.signature(signature) if signature else whole
                read = functools.partial(
                    self.files.signature, path, signature, [] if entries else left_out
                )
                shown = part_name(str(path), part)
                entries[part_name(name, part)] = self._entry(name, shown, part, read)
            except (MalformedError, NpuvetError) as error:
                errors.append(NpuvetError(str(error)))
                left_out.append(f"{words} ({str(error).partition('. ')[0].rstrip('.')})")
        if not entries:
            raise errors[0]
        return entries

    def of_steps(self, name: str, path: Path, whole: ModelFile) -> Entry:
        """Its ops are those of the decode."""
        if isinstance(whole, Compiled):
            raise NpuvetError("it is compiled, and `check --steps` needs a TFLite or ONNX model.")
        target = connection_for(whole, self.opener.target, self.opener.site, 1).target
        read = functools.partial(self.files.feed, path, self.inputs, target)
        feed = read()
        entry = self._entry(name, str(path), judged_network(feed.layout, DECODE), read, feed)
        return replace(entry, ids=[*entry.ids, f"{name}/{STEPS}"])

    def _entry(
        self,
        name: str,
        path: str,
        part: ModelFile,
        read: Callable[[], ModelFile | Feed],
        feed: Feed | None = None,
    ) -> Entry:
        require_plain(part)
        name, opener, note = name if feed else part_name(name, part), self.opener, ""
        steps = [] if isinstance(part, Compiled) else Plan(part).steps
        picked = selection.picked(steps, self.ops)
        if isinstance(part, Network) and part.parameter_bytes > MOST_MODEL_BYTES and not self.ops:
            picked, note = selection.sampled(picked)
        self.used.update(x for x in self.ops if any(selection.stands_for(x, y) for y in picked))
        ids = [*(op_id(name, step) for step in picked), f"{name}/{WHOLE}"]
        others = [op_id(name, step) for step in set(steps).difference(picked)]
        connection = connection_for(part, opener.target, opener.site, opener.timeout)
        digest, cost = fingerprint(feed or part, self.inputs), sum(map(selection.cost, picked))
        if self.expect:
            list(sources.rows(self.expect, part.outputs, "output"))
            ids.append(f"{name}/{EXPECT}")
        return Entry(path, connection, ids, others, digest, read, cost, bool(steps), note)
