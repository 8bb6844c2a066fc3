"""Holds a device's outputs at each step to the reference's, where each has kept its own state."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from npuvet.device.carrying import NOTHING
from npuvet.device.load.answers import Leeway
from npuvet.judge.agreement import BLIND
from npuvet.judge.comparators import Pooled, ReferenceComparator
from npuvet.judge.compare import Outputs
from npuvet.judge.ruling import Ruling
from npuvet.judge.spread import Spread
from npuvet.judge.verdict import Verdict
from npuvet.outcome import Reason
from npuvet.reference.answer import ReferenceOptions
from npuvet.reference.reference_pass import Sample
from npuvet.reference.sequence.trajectory import Trajectory, Turn, batches

NAME = "the spread of sound rounding, carried from step to step"


class Drift(ReferenceComparator):
    """The limit comes from noisy runs that each keep their own state, and so takes a pass for each
    step. It is no less than that of one step's rounding, which many steps can share a pass for. So
    outputs that are within that need no more."""

    def __init__(self, trajectory: Trajectory) -> None:
        super().__init__(name=NAME, tolerance=trajectory.options.tolerance)
        self._trajectory = trajectory
        self._runs: dict[ReferenceOptions, tuple[int, Iterator[list[Spread]], list[Spread]]] = {}
        self._spreads: dict[int, Sequence[Spread]] = {}  # by turn, the last that it was held to

    def prepare(self) -> None:
        """Computes what `rule` needs, which then asks the reference only where it is in doubt."""
        trajectory = self._trajectory
        if trajectory.feed.wiring.has_variables:
            self._spreads = dict(enumerate(trajectory.spreads(trajectory.options)))
        for batch in batches(trajectory.visits()):
            phase = batch[0].turn.call.phase
            shown, edges = (
                trajectory.feed.wiring.phases[phase].shown,
                trajectory.plan(phase).network.outputs,
            )
            found = {
                place: [forward.spread_on(edges[place], n) for n in range(len(batch))]
                for place, forward in trajectory.one_step(batch, trajectory.options)
                if place in shown
            }
            for number, visit in enumerate(batch):
                self._spreads[visit.turn.number] = [found[x][number] for x in shown if x >= 0]

    def at(self, turn: Turn, shown: Sample, one_step: Sequence[Spread]) -> tuple[Ruling, Pooled]:
        """`one_step` has a spread for each output that this turn gives, or is empty."""
        actual, wanted = (self._given(turn, each) for each in (shown, turn.shown))
        pairs = list(zip(one_step, wanted, strict=False))
        if not wanted or (pairs and all(x.plain[0].shape == y.shape for x, y in pairs)):
            pooled = Pooled(spreads=[spread.around(plain) for spread, plain in pairs])
            if (ruling := pooled.rule([actual])).verdict is not Verdict.FAIL:
                return ruling, pooled
        options = self._trajectory.options
        pooled = Pooled(
            spreads=self._carried(turn, options),
            sharpened=lambda louder: self._carried(turn, options.sharper(louder=louder)),
            dispute=self._trajectory.dispute,
        )
        return pooled.rule([actual]), pooled

    def rule(self, runs: Outputs) -> Ruling:
        passed = Ruling(Verdict.SKIP, Reason.CANNOT_FAIL, BLIND)
        for turn, shown in zip(self._trajectory.turns(), runs, strict=True):
            ruling, pooled = self.at(turn, shown, self._spreads[turn.number])
            self._spreads[turn.number] = pooled.spreads
            if ruling.verdict is Verdict.FAIL or ruling.reason is Reason.DISPUTED:
                return replace(ruling, diagnosis=f"at {turn.place}, {ruling.diagnosis}")
            passed = ruling if ruling.verdict is Verdict.PASS else passed
        return passed

    def leeways(self, runs: Outputs) -> list[list[Leeway]]:
        every = []
        for turn, shown in zip(self._trajectory.turns(), runs, strict=True):
            spreads = iter(self._spreads[turn.number])
            own = zip(self._places(turn), shown, turn.shown, strict=True)
            every.append(
                [
                    Leeway(NOTHING, NOTHING)
                    if place < 0
                    else next(spreads).leeways([x if x.shape == y.shape else y])[0]
                    for place, x, y in own
                ]
            )
        return every

    def _places(self, turn: Turn) -> Sequence[int]:
        return self._trajectory.feed.wiring.phases[turn.call.phase].shown

    def _given(self, turn: Turn, shown: Sample) -> Sample:
        return [x for x, place in zip(shown, self._places(turn), strict=True) if place >= 0]

    def _carried(self, turn: Turn, options: ReferenceOptions) -> list[Spread]:
        """Turns mostly come in their order, so each goes on from the last."""
        done, rest, spreads = self._runs.get(options, (turn.number + 1, iter(()), []))
        if done > turn.number:
            done, rest = -1, self._trajectory.spreads(options)
        for _ in range(turn.number - done):
            spreads = next(rest)
        self._runs[options] = turn.number, rest, spreads
        return spreads
