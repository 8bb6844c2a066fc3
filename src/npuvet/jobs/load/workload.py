"""What is to run under load: a model or a case, with its target, inputs and comparator."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from npuvet.device import batches
from npuvet.errors import NpuvetError
from npuvet.files import StrPath
from npuvet.formats.compiled import Compiled, ModelFile
from npuvet.formats.content import Content, ModelFiles, as_bytes, digest, fits_in_bytes
from npuvet.formats.model import InexpressibleError
from npuvet.formats.network import Network, unique_names
from npuvet.jobs.models import Opener, find_models
from npuvet.judge.check import part_name
from npuvet.judge.comparators import Absent
from npuvet.judge.expectations import Criteria
from npuvet.judge.load import stretches
from npuvet.judge.steps import Stepping
from npuvet.link.device import Connection, Device, Submitted
from npuvet.link.matching import choice_error, connection_for, content_for, parts_of
from npuvet.link.site import Site
from npuvet.link.spec import TargetSpec
from npuvet.outcome import Ending, Outcome
from npuvet.reference.computing import computing
from npuvet.reference.inputs.options import Inputs, require_plain
from npuvet.reference.reference_pass import Sample
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.reference.sequence.feed import Feed
from npuvet.reference.sequence.layout import DECODE, Call
from npuvet.reference.sequence.trajectory import judged_network
from npuvet.reference.sequence.vectors import calls_of, sequence_vectors, unjudged
from npuvet.reference.source_file import Reference
from npuvet.reference.vectors import (
    Vectors,
    case_vectors,
    compiled_vectors,
    network_vectors,
    samples_for,
)
from npuvet.runner.config import RunConfig
from npuvet.suites.case import Case
from npuvet.suites.catalog import find_case, is_like_an_id

_FEWEST_POOLED = 8  # inputs. A spread over fewer is so coarse that gross faults get through.


@dataclass(frozen=True)
class Candidate:
    """A model that has been read, and matched with its target."""

    name: str
    model: ModelFile | Case
    connection: Connection
    path: Path = Path()


@dataclass(frozen=True, kw_only=True)
class Workload:
    name: str
    connection: Connection
    content: Submitted
    original: Content
    """The model before any sizes were written into it, by which a baseline knows it."""
    vectors: Vectors
    dtype: str
    input_names: Sequence[str]
    output_names: Sequence[str]
    is_case: bool = False
    is_stateful: bool = False
    batch: int = 1
    stepping: Stepping | None = None
    sequences: Sequence[Sequence[Call]] = ()
    """Of a model that is fed its own state. It has an input for each of their calls."""
    model: ModelFile | None = None
    """Unless it is a case. Of a model that is fed its own state, the decode."""

    def on(self, site: Site) -> Workload:
        return replace(self, connection=replace(self.connection, site=site))

    @cached_property
    def inputs(self) -> list[Sample]:
        """Those of each run. A hardware's batch has another sample in each slot."""
        return batches.joined(self.vectors.samples, self.batch)

    @cached_property
    def units(self) -> list[range]:
        """The numbers of its inputs, with those together that must follow each other."""
        lengths = list(map(len, self.sequences)) or [1] * len(self.inputs)
        return [range(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(lengths)])]

    @cached_property
    def calls(self) -> list[Call]:
        return [call for sequence in self.sequences for call in sequence]

    @cached_property
    def parts(self) -> dict[str, list[int]]:
        """The numbers of its inputs by what is timed apart: each shape, if it has several, or the
        prefill and a few stretches of the first sequence."""
        parts: dict[str, list[int]] = {}
        if self.sequences:
            steps = [(n, call) for n, call in enumerate(self.sequences[0]) if call.step]
            for n in range(len(self.sequences[0]) - len(steps)):
                parts[f"the prefill{f', part {n + 1}' * bool(n)}"] = [n]
            for stretch in stretches(steps):
                name = f"a step at context {stretch[0][1].start:,} to {stretch[-1][1].start:,}"
                parts[name] = [number for number, _ in stretch]
            return parts
        for number, sample in enumerate(self.inputs):
            shapes = dict.fromkeys("x".join(map(str, x.shape)) or "1" for x in sample)
            parts.setdefault(f"p50 at {', '.join(shapes)}", []).append(number)
        return parts if len(parts) > 1 else {}

    @cached_property
    def digest(self) -> str:
        return self._digest(self.original)

    def is_known_as(self, known: str) -> bool:
        """An earlier release knew a large ONNX model by what it is with its weights inside it."""
        is_apart = isinstance(self.original, ModelFiles) and fits_in_bytes(self.original)
        return known == self.digest or (is_apart and known == self._digest(as_bytes(self.original)))

    def _digest(self, model: Content) -> str:
        shapes = sorted({tuple(x.shape for x in sample) for sample in self.vectors.samples})
        return digest(model, (repr(x).encode() for x in (shapes, *self.calls)))[:16]


def candidates(words: Sequence[StrPath], opener: Opener) -> list[Candidate]:
    """Each word is a model, a folder of them or a case id."""
    if not words:
        raise NpuvetError("give at least one model or case id.")
    target, site, timeout = opener.target, opener.site, opener.timeout
    ids = [x for x in map(str, words) if not os.path.exists(x) and is_like_an_id(x)]
    files = find_models([word for word in words if str(word) not in ids], opener)
    found = []
    for name, path in files.items():
        model = opener.open(path)
        try:
            for part in parts_of(model, target):
                require_plain(part)
                connection = connection_for(part, target, site, timeout)
                found.append(Candidate(part_name(name, part), part, connection, path))
        except NpuvetError as error:
            raise NpuvetError(f"{path}: {error}") from None
    for case in {case.id: case for case in map(find_case, ids)}.values():
        spec = TargetSpec.for_cases(target)
        found.append(Candidate(case.id, case, Connection(spec, site, timeout)))
    return found


def sole_candidate(word: StrPath, opener: Opener) -> Candidate:
    if os.path.isdir(word) and not opener.is_model(Path(word)):
        raise NpuvetError(f"{word} is a folder. Give one model.")
    first, *others = candidates([word], opener)
    if others:
        raise choice_error([each.connection.target for each in (first, *others)])
    return first


def workloads_of(
    found: Sequence[Candidate],
    runs: int,
    inputs: Inputs | None,
    criteria: Criteria,
    reference: Reference | None,
    runtimes: ReferenceRuntimes | None = None,
    *,
    use_reference: bool = True,
) -> list[Workload]:
    """With inputs for so many different runs, unless the user gave them or their number.

    The comparator of a model's steps may start the `runtimes` again, for their owner to close.
    """
    runtimes = runtimes or ReferenceRuntimes()
    if reference and not use_reference:
        raise NpuvetError("--reference and --no-reference cannot go together.")
    with computing(), contextlib.closing(runtimes):
        builder = WorkloadBuilder(inputs or Inputs(), criteria, reference, use_reference, runtimes)
        return [builder.prepare(each, runs) for each in found]


@dataclass(frozen=True)
class WorkloadBuilder:
    """Turns candidates into workloads."""

    inputs: Inputs
    criteria: Criteria
    reference: Reference | None
    use_reference: bool
    runtimes: ReferenceRuntimes
    vectors: dict[object, Vectors] = field(default_factory=dict)

    def prepare(self, candidate: Candidate, runs: int) -> Workload:
        model, spec = candidate.model, candidate.connection.target
        spec.require_runs()
        config = RunConfig.for_cases(spec, self.criteria)
        if not isinstance(model, ModelFile):
            return self._of_case(candidate, model, config, self.inputs.count or runs)
        batch, inputs = _batch(candidate.connection, model), self.inputs
        lenders = (name.partition(":")[0] for name in model.format.reference_runtimes)
        runtime = spec.cpu_runtime if spec.cpu_runtime in lenders else ""
        if inputs.steps:
            if batch > 1 or self.reference:
                raise NpuvetError("--steps takes no --reference, and no device that runs a batch.")
            return self._of_steps(candidate, model, config, runtime)
        if not inputs.files:
            has_spread = self.reference or (self.use_reference and not isinstance(model, Compiled))
            runs = max(runs, _FEWEST_POOLED) if has_spread else runs
            inputs = replace(inputs, count=(inputs.count or runs) * batch)
        key = candidate.name, config, batch, runtime  # the targets of a bench share a reference
        vectors = self.vectors.get(key) or self._vectors(model, inputs, config, runtime)
        self.vectors[key] = vectors
        content = partial(content_for, spec, is_asked=bool(inputs.shapes))
        if vectors.stand_in and _loads(candidate.connection, content(model, vectors.samples)):
            model = vectors.stand_in
        elif vectors.stand_in:  # the model as it is will show what keeps it from loading
            vectors = Vectors(samples_for(model, inputs), self._unjudged)
        return Workload(
            name=candidate.name,
            connection=candidate.connection,
            content=content(model, vectors.samples),
            original=model.content,
            vectors=vectors,
            dtype=model.outputs[0].type or "unknown",
            input_names=unique_names(model.inputs, "input"),
            output_names=unique_names(model.outputs, "output"),
            is_stateful=model.is_stateful,
            batch=batch,
            model=model,
        )

    def _of_steps(
        self, named: Candidate, model: ModelFile, config: RunConfig, runtime: str
    ) -> Workload:
        try:
            feed = Feed(named.path, model, self.inputs, named.connection.target)
        except NpuvetError as error:
            raise NpuvetError(f"{named.path}: {error}") from None
        key, layout = (named.name, config, runtime, feed.layout.context), feed.layout
        if key not in self.vectors:
            self.vectors[key] = (
                sequence_vectors(feed, config.reference_options(), self.runtimes, runtime)
                if self.use_reference
                else unjudged(feed, self._unjudged)
            )
        return Workload(
            name=named.name,
            connection=named.connection,
            content=feed.carried(),
            original=model.content,
            vectors=self.vectors[key],
            dtype=layout.decode.model.outputs[0].type or "unknown",
            input_names=["phase_and_position", *layout.fed],
            output_names=layout.shown,
            stepping=feed.stepping,
            model=judged_network(layout, DECODE)
            if isinstance(layout.decode.model, Network)
            else None,
            sequences=calls_of(feed),
        )

    def _vectors(
        self, model: ModelFile, inputs: Inputs, config: RunConfig, runtime: str
    ) -> Vectors:
        if not self.use_reference:
            return Vectors(samples_for(model, inputs), self._unjudged)
        if isinstance(model, Compiled):
            return compiled_vectors(
                model, self.reference, inputs, config.reference_options(), self.runtimes
            )
        return network_vectors(model, inputs, config.reference_options(), self.runtimes, runtime)

    def _of_case(self, named: Candidate, case: Case, config: RunConfig, runs: int) -> Workload:
        if self.inputs.files or self.inputs.shapes or self.inputs.steps:
            raise NpuvetError(f"{case.id} is a case, which has inputs of its own.")
        try:
            if reason := config.exclusion(case):
                raise InexpressibleError(reason)
            built = config.build(case).with_runs(runs, self.inputs.seed)
            model = config.model(case, built.graph)
        except InexpressibleError as error:
            raise NpuvetError(f"{case.id} has no model: {error}.") from None
        vectors = case_vectors(built, model, config.reference_options())
        return Workload(
            name=named.name,
            connection=named.connection,
            content=model.content,
            original=model.content,
            vectors=vectors if self.use_reference else replace(vectors, comparator=self._unjudged),
            dtype=case.recipe.dtype.value,
            input_names=[tensor.name for tensor in built.graph.inputs],
            output_names=[tensor.name for tensor in built.graph.outputs],
            is_case=True,
        )

    @property
    def _unjudged(self) -> Absent:
        return Absent(why="it was turned off", tolerance=self.criteria.tolerance)


def _batch(connection: Connection, model: ModelFile) -> int:
    return _loaded(connection, model.content).batch if connection.target.kind.batches else 1


def _loads(connection: Connection, content: Content) -> bool:
    return _loaded(connection, content).ending is Ending.DONE


def _loaded(connection: Connection, content: Content) -> Outcome:
    with contextlib.closing(Device(connection)) as device:
        device.submit(content, [])
        return device.collect()
