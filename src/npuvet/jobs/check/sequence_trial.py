"""Takes a device through a model's sequences, until a step is wrong."""

from __future__ import annotations

import hashlib
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from npuvet.device import wire
from npuvet.device.carrying import State
from npuvet.jobs.check.one_step import Judged, OneStep
from npuvet.judge.agreement import BLIND, divergence
from npuvet.judge.check import STEPS, whole_names
from npuvet.judge.compare import Outputs
from npuvet.judge.ruling import Comparator, Ruling, decide
from npuvet.judge.steps import StepError
from npuvet.judge.verdict import FAILURES, Agreement, Result, Verdict
from npuvet.link.device import Device
from npuvet.outcome import Ending, Outcome, Reason
from npuvet.reference.answer import NoReferenceError
from npuvet.reference.sequence.drift import Drift
from npuvet.reference.sequence.feed import last_scores
from npuvet.reference.sequence.layout import DECODE
from npuvet.reference.sequence.trajectory import Trajectory, Visit, batches

_RECENT = 8
_GROWS = "If it cannot follow a cache that grows, give the cache a fixed size with --context N."


@dataclass(frozen=True)
class _Step:
    ruling: Ruling
    error: StepError
    has_drifted: bool = False


@dataclass
class _Ruled(Comparator):
    ruling: Ruling

    def rule(self, runs: Outputs) -> Ruling:
        return self.ruling


class SequenceTrial:
    def __init__(self, name: str, trajectory: Trajectory, *, no_fallback: bool) -> None:
        self.name, self.outcome = f"{name}/{STEPS}", Outcome()
        self._trajectory, self._no_fallback = trajectory, no_fallback
        self.carried = trajectory.feed.carried(shows_state=True)
        self._drift, self._one_step = Drift(trajectory), OneStep(trajectory)
        self._known: dict[bytes, _Step] = {}  # a second try mostly gives the same outputs
        self._digests: dict[int, bytes] = {}
        self._last: Visit | None = None
        self.visits: Sequence[Visit] = ()
        """The first and the last few of the first sequence, or else those up to the wrong one."""
        self.wrong: Visit | None = None
        self.has_drifted = False
        """Whether that one is wrong only against the reference's own state."""

    def attempt(self, device: Device) -> Result:
        """Raises NoReferenceError."""
        started, errors, rulings = time.monotonic(), dict[int, StepError](), list[Ruling]()
        first, recent, wrong, has_drifted = list[Visit](), deque[Visit](maxlen=_RECENT), None, False
        for visit, step in self._judged(device):
            turn, is_wrong = visit.turn, step.ruling.verdict is Verdict.FAIL
            rulings.append(step.ruling)
            first = first or [visit]
            if not turn.sequence:
                errors[turn.call.step] = step.error
            if not turn.sequence or is_wrong:
                recent.append(visit)
            if is_wrong:
                wrong, has_drifted = visit, step.has_drifted
                self.outcome = replace(self._first_outcome, log=self.outcome.log)
                break
        outcome, ruling = self.outcome, rulings[-1] if wrong else self._overall(rulings)
        ruling = decide(outcome, _Ruled(ruling), no_fallback=self._no_fallback)
        if not wrong and outcome.ending is not Ending.DONE and (last := self._last):
            wrong = last if ruling.verdict in FAILURES else None
            recent.extend([last] * bool(wrong))
            hint = f"\n{_GROWS}" * (outcome.ending is Ending.REFUSED and bool(last.turn.number))
            said = f"at {last.turn.place}, {ruling.diagnosis.replace(' in run 1', '')}{hint}"
            ruling = replace(ruling, diagnosis=said)
        elif wrong:
            ruling = replace(
                ruling, diagnosis=f"{_heading(wrong, has_drifted)}\n{ruling.diagnosis}"
            )
        if not self.wrong:  # the first try's stands
            is_new = not wrong and first and first[0] is not recent[0]
            self.visits = [*first * bool(is_new), *recent]
            self.wrong, self.has_drifted = wrong, has_drifted
        stepping = replace(
            self._trajectory.feed.stepping,
            errors=list(errors.values()),
            first_wrong_step=wrong.turn.call.step if wrong else None,
            sequence=wrong.turn.sequence + 1 if wrong else 1,
        )
        dtype = self._trajectory.feed.layout.phases[DECODE].model.outputs[0].type
        return ruling.result(outcome, started, stepping=stepping, **whole_names(self.name, dtype))

    def _overall(self, rulings: Sequence[Ruling]) -> Ruling:
        if disputed := [x for x in rulings if x.reason is Reason.DISPUTED]:
            return disputed[0]
        if self._trajectory.own_word:
            return Ruling(Verdict.SKIP, Reason.NO_REFERENCE, self._trajectory.own_word)
        if not any(x.verdict is Verdict.PASS for x in rulings):
            return Ruling(Verdict.SKIP, Reason.CANNOT_FAIL, BLIND)
        return Ruling(Verdict.PASS)

    def _visits(self, device: Device) -> Iterator[Visit]:
        """The agent carries the state. The host follows it, from the outputs that it is shown."""
        state, digest = State(self._trajectory.feed.wiring), hashlib.sha256()
        for turn in self._trajectory.turns():
            self._last = Visit(turn, state.inputs(turn.arrays), ())
            device.submit(None if turn.number else self.carried, [turn.arrays], keeps=True)
            self.outcome = device.collect()
            if not self.outcome.runs:
                return
            if not turn.number:
                self._first_outcome = self.outcome
            for piece in wire.encode({}, outputs := self.outcome.runs[0]):
                digest.update(piece)
            self._digests[turn.number] = digest.digest()
            yield replace(self._last, outputs=outputs)
            state.carry(outputs)

    def _judged(self, device: Device) -> Iterator[tuple[Visit, _Step]]:
        for batch in batches(self._visits(device)):
            keys = [self._digests[visit.turn.number] for visit in batch]
            while batch and keys[0] in self._known:
                yield batch.pop(0), self._known[keys.pop(0)]
            for visit, key, judged in zip(batch, keys, self._from_own_state(batch), strict=False):
                self._known[key] = self._with_drift(visit, judged)
                yield visit, self._known[key]

    def _from_own_state(self, batch: Sequence[Visit]) -> Iterator[Judged | None]:
        if self._trajectory.feed.wiring.has_variables or not batch:
            yield from [None] * len(batch)
            return
        try:
            yield from self._one_step.judged(batch)
        except NoReferenceError:  # a wrong step may have left a state that no reference takes
            if len(batch) == 1:
                raise
            yield from (self._one_step.judged([visit])[0] for visit in batch)

    def _with_drift(self, visit: Visit, judged: Judged | None) -> _Step:
        turn, layout = visit.turn, self._trajectory.feed.layout
        places = self._trajectory.feed.wiring.phases[turn.call.phase].shown
        error = StepError(step=turn.call.step)
        if judged and judged.ruling.reason is Reason.WRONG_FORM:
            return _Step(judged.ruling, error)
        shown = [turn.shown[n] if x < 0 else visit.outputs[x] for n, x in enumerate(places)]
        if judged and judged.ruling.verdict is Verdict.FAIL:
            drift = None
            pairs = zip(judged.shown, (n for n, x in enumerate(places) if x >= 0), strict=True)
            far = [
                x.around(turn.shown[n]).agreement([shown[n]])
                for x, n in pairs
                if shown[n].shape == turn.shown[n].shape
            ]
        else:
            drift, _ = self._drift.at(turn, shown, judged.shown if judged else ())
            far = list(drift.agreements)
        near = judged.agreements if judged else ()
        limits = [x.resolution for x in near or far if x.resolution is not None]
        error = replace(
            error, error=_share(near), drift=_share(far), limit=max(limits, default=None)
        )
        actual, wanted = (last_scores(layout, turn.call, x) for x in (shown, turn.shown))
        if actual is not None and wanted is not None and actual.shape == wanted.shape:
            is_same = bool(wanted[actual.argmax()] == wanted.max())
            error = replace(error, kl=divergence(actual, wanted), top1=is_same)
        if drift and (not judged or drift.verdict is Verdict.FAIL):
            return _Step(drift, error, has_drifted=True)
        assert judged is not None
        return _Step(judged.ruling, error)


def _share(agreements: Sequence[Agreement]) -> float | None:
    """The greatest error, as a share of its output's size."""
    shares = [0 if x.error == 0 else x.snr_db and 10 ** (-x.snr_db / 20) for x in agreements]
    return max((float(f"{x:.3g}") for x in shares if x is not None), default=None)


def _heading(visit: Visit, has_drifted: bool) -> str:
    call = visit.turn.call
    last = f" to {call.start + call.count - 1}" * (call.count > 1)
    where = f"position{'s' * bool(last)} {call.start}{last}"
    how = "the reference's own state" if has_drifted else "the device's own earlier state"
    return f"{visit.turn.place}, at {where}, is the first that is wrong, judged from {how}"
