"""All that is asked of one model of a check, in a form that any worker can take up."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from npuvet.errors import NpuvetError
from npuvet.files import StrPath
from npuvet.formats.compiled import Compiled, ModelFile
from npuvet.formats.network import Network
from npuvet.jobs.check import compiled, entries
from npuvet.jobs.check.entries import Entry
from npuvet.jobs.check.gated import Gated
from npuvet.jobs.check.model_check import ModelCheck
from npuvet.jobs.check.sequence_check import SequenceCheck
from npuvet.jobs.check.subject import Scope, Subject
from npuvet.judge.check import STEPS
from npuvet.judge.scoring import Gates
from npuvet.judge.verdict import Result
from npuvet.reference import preparation
from npuvet.reference.cache import Cache
from npuvet.reference.inputs.options import Inputs
from npuvet.reference.reference_pass import Sample
from npuvet.reference.sequence.feed import Feed
from npuvet.reference.sequence.layout import DECODE
from npuvet.reference.sequence.trajectory import judged_network
from npuvet.reference.source_file import Reference
from npuvet.reference.vectors import compiled_vectors
from npuvet.runner.board_runners import BoardRunners
from npuvet.store.culprit import Keep


@dataclass(frozen=True, kw_only=True)
class ModelJob:
    name: str
    entry: Entry
    earlier: Mapping[str, Result]
    """Its results that are known."""
    inputs: Inputs
    expect: Sequence[StrPath]
    gates: Gates | None
    """None if its outputs are not to be scored."""
    reference: Reference | None
    is_partial: bool
    cache: Cache | None
    samples: Sequence[Sample] = ()
    """Its inputs, if a worker has generated them or taken them from its steps."""

    def results(self, board: BoardRunners, keep: Keep | None) -> Iterator[Result]:
        """All that are not known yet."""
        board.held.clear()
        name, runner, model = self.name, board.runners[self.entry.connection], self._read(board)
        if isinstance(model, Compiled):
            options, gated = runner.config.reference_options(), self._gated(model)
            vectors = compiled_vectors(model, self.reference, self.inputs, options, board.runtimes)
            yield from compiled.results(
                name, model, vectors, runner, self.earlier, self.expect, gated
            )
        elif isinstance(model, Feed):
            results, samples, has_culprit = self.stepped(board, keep, model)
            yield from results
            subject = (rest := self.of_decode(samples))._subject(board, model)
            yield from ModelCheck(subject, rest.earlier, None if has_culprit else keep).results()
        else:
            yield from ModelCheck(self._subject(board, model), self.earlier, keep).results()

    def stepped(
        self, board: BoardRunners, keep: Keep | None, feed: Feed | None = None
    ) -> tuple[list[Result], Sequence[Sample], bool]:
        """Runs the steps of a model with state. Gives their result unless that is known, the
        inputs for the decode's ops, and whether a step is the culprit."""
        model, runner = feed or self._read(board), board.runners[self.entry.connection]
        assert isinstance(model, Feed)
        check, case = (
            SequenceCheck(self.name, model, runner, board.runtimes),
            f"{self.name}/{STEPS}",
        )
        is_new = case not in self.earlier
        result = check.result(keep if is_new else None)
        return [result] * is_new, check.samples(), check.has_wrong_step

    def of_decode(self, samples: Sequence[Sample]) -> ModelJob:
        others = {case: result for case, result in self.earlier.items() if result.op != STEPS}
        return replace(self, earlier=others, samples=samples)

    def subject(self, board: BoardRunners) -> Subject:
        """Of a model that is divisible. A worker holds the last, for its next task."""
        if self.name not in board.held:
            board.held.clear()
            model = self._read(board)
            assert not isinstance(model, Compiled)
            board.held[self.name] = self._subject(board, model)
        subject: Subject = board.held[self.name]
        return subject

    def _read(self, board: BoardRunners) -> ModelFile | Feed:
        model = self.entry.read()
        # C is built anew, and may hold the time. Nothing of it is kept or shared.
        is_built = isinstance(model, Compiled) and model.format.is_source_code
        must_match = (board.is_worker or self.cache) and not is_built
        if must_match and entries.fingerprint(model, self.inputs) != self.entry.fingerprint:
            raise NpuvetError(
                f"{self.entry.path} or its inputs are not what they were when the check began. "
                "They must not change, and every worker needs the same files at the same paths."
            )
        return model

    def _subject(self, board: BoardRunners, model: Network | Feed) -> Subject:
        if isinstance(model, Feed):
            scope = replace(self._scope(None), has_shapes=bool(model.layout.context))
            model = judged_network(model.layout, DECODE)
        else:
            scope = self._scope(self._gated(model))
        runner = board.runners[self.entry.connection]
        prepared = (
            preparation.prepared_for(self.name, model, self.samples)
            if self.samples
            else preparation.prepare(self.name, model, self.inputs, board.runtimes, scope.cache)
        )
        return Subject(prepared, scope, runner, board.runtimes)

    def _gated(self, model: ModelFile) -> Gated | None:
        return None if self.gates is None else Gated(model, self.inputs, self.gates)

    def _scope(self, gated: Gated | None) -> Scope:
        return Scope(
            ids=self.entry.ids,
            is_partial=self.is_partial,
            expect=self.expect,
            seed=self.inputs.seed,
            has_shapes=bool(self.inputs.shapes),
            note=self.entry.note,
            gated=gated,
            cache=self.cache and self.cache.of_model(self.entry.fingerprint),
        )
