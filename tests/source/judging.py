"""Runs a model on its target, and holds it to a source."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from npuvet.formats import reading
from npuvet.jobs.check.trials import WholeTrial
from npuvet.judge import compare
from npuvet.judge.comparators import Pooled
from npuvet.link.device import Device
from npuvet.link.matching import connection_for
from npuvet.link.site import Site
from npuvet.reference.answer import NOISY_RUNS, ReferenceOptions
from npuvet.reference.inputs.options import Inputs
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.reference.source.source import Source


@dataclass(frozen=True)
class Verdicts:
    spread: str
    bounds: str | None
    notes: Sequence[str]

    @property
    def both(self):
        return self.spread, self.bounds


def verdict(compiled, source, pairs=None, target=None, **options):
    """Any model file can stand for the compiled one, since only its edges are looked at."""
    model, noisy = reading.read_any(compiled), ReferenceOptions(noisy_runs=NOISY_RUNS)
    connection = connection_for(model, target, Site(), 60)
    with closing(ReferenceRuntimes()) as runtimes, closing(Device(connection)) as device:
        judge = Source(model, reading.read(source), pairs or {}, runtimes, **options)
        samples = judge.samples(Inputs())
        spreads, doubt = judge.spreads(samples, noisy)
        trial = WholeTrial(
            name="model",
            content=model.content,
            samples=samples,
            stateful=False,
            outputs=model.outputs,
            comparator=Pooled(spreads=spreads, doubt=doubt),
        )
        result, bounds = trial.attempt(device), None
        if expected := judge.bounds(samples, noisy):
            runs, plain = trial.outcome.runs, list(zip(*(x.plain for x in spreads), strict=True))
            assert not compare.wrong_form(runs, expected)
            bounds = (
                "fail" if compare.wrong_values(runs, expected, 0, plain.__getitem__) else "pass"
            )
    return Verdicts(result.verdict.value, bounds, judge.notes)
