"""Runs many cases in one model, and each that does not simply pass there once more alone."""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from npuvet.formats.model import InexpressibleError, member_prefix
from npuvet.judge.verdict import FAILURES, Result, Verdict
from npuvet.outcome import Ending, Reason
from npuvet.runner.trial import CaseTrial, PackTrial, trial_of
from npuvet.suites.pack import PACK, can_be_packed

if TYPE_CHECKING:
    from npuvet.runner.runner import Runner

USUAL_PACK = 32

_LARGEST = 1 << 18  # values of a case that is packed
_MOST_SURPRISES = 3  # packs that differ from their cases alone, after which there are no more
_MOST_TRIES = 24  # to make a faulty pack smaller
_MEMBER = re.compile(member_prefix(0).replace("0", "([0-9]{1,3})"))

Trials = Sequence[CaseTrial]
Finals = dict[CaseTrial, Result]


class Packer:
    """With a size of 1 it only has each next model compiled while the one before runs."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._size = runner, runner.config.pack
        self._passes, self._others = Counter[object](), Counter[object]()
        self._seen_alone: set[str] = set()
        self._unsafe: set[str] = set()
        self._surprises = 0
        self._faults: list[Result] = []

    def results(self, group: Sequence[CaseTrial | Result]) -> Iterator[Result]:
        """One for each case, in any order, and one more for each fault that only a pack has."""
        yield from (each for each in group if isinstance(each, Result))
        waiting = deque(each for each in group if isinstance(each, CaseTrial))
        families = {trial: self._family(trial) for trial in waiting}
        unit = self._next(waiting, families)
        while unit:
            following = self._next(waiting, families)
            finals = self._concluded(unit)
            # A worker counts as idle after its last case, so a pack's fault goes before that.
            faults, self._faults = self._faults, []
            yield from (*faults, *finals.values())
            unit = following

    def _next(
        self, waiting: deque[CaseTrial], families: dict[CaseTrial, object]
    ) -> CaseTrial | None:
        """The next case, in a pack with others if that is likely to pay. Its compiling begins."""
        if not waiting:
            return None
        members = [first := waiting.popleft()]
        if self._is_promising(first) and families[first] is not first:
            alike = (x for x in waiting if families[x] == families[first] and self._is_promising(x))
            members += list(alike)[: self._size - 1]
            for member in members[1:]:
                waiting.remove(member)
        unit = self._unit(members)
        self._ahead(unit)
        return unit

    def _ahead(self, trial: CaseTrial) -> None:
        try:
            self._runner.device.compile_ahead(trial.model.content)
        except InexpressibleError:  # its attempt will say so
            return

    def _family(self, trial: CaseTrial) -> object:
        """What those that can share a model have in common. For any other it is itself."""
        known = self._runner.expectations.baseline.get(trial.name, {Verdict.PASS})
        is_plain = can_be_packed(trial.case) and trial.built.size <= _LARGEST
        if self._runner.config.pack == 1 or not is_plain or known != {Verdict.PASS}:
            return trial
        try:
            if trial.model.is_stateful:
                return trial
        except InexpressibleError:
            return trial
        return self._runner.config.format.module("packing").family(trial.model)

    def _is_promising(self, trial: CaseTrial) -> bool:
        """By what became of the most similar cases. One that does not pass spoils its pack."""
        if self._surprises >= _MOST_SURPRISES or trial.case.op in self._unsafe:
            return False
        known = (key for key in _kinds(trial) if self._passes[key] or self._others[key])
        return all(self._others[key] <= max(self._passes[key], 1) for key in list(known)[:1])

    def _unit(self, members: Trials) -> CaseTrial:
        return PackTrial(members, self._runner.config) if len(members) > 1 else members[0]

    def _concluded(self, unit: CaseTrial) -> Finals:
        return self._unpacked(unit) if isinstance(unit, PackTrial) else self._alone([unit])

    def _alone(self, trials: Trials) -> Finals:
        finals = {}
        for number, trial in enumerate(trials):
            for each in trials[number : number + 2]:
                self._ahead(each)
            self._seen_alone.add(trial.case.op)
            finals[trial] = self._noted(trial, self._runner.conclude(trial))
        return finals

    def _noted(self, trial: CaseTrial, result: Result) -> Result:
        if result.reason in (Reason.CRASH, Reason.MISCONDUCT):
            self._unsafe.add(trial.case.op)  # in a pack's large buffers, a stray write can hide
        if result.verdict is not Verdict.SKIP:
            (self._passes if result.verdict is Verdict.PASS else self._others).update(_kinds(trial))
        return result

    def _unpacked(self, pack: PackTrial) -> Finals:
        result, members = self._runner.attempt(pack), pack.members
        if result.verdict is Verdict.PASS and not pack.outcome.excused:
            finals = self._by_values(pack, result)
            self._size = min(self._size + (len(members) >= self._size), self._runner.config.pack)
        else:
            known = len(self._faults)
            finals = self._apart(pack)
            # A smaller pack among its parts may have shown the fault already.
            is_sound = len(_sound(finals)) == len(members) and len(self._faults) == known
            if is_sound and result.verdict in (Verdict.FAIL, Verdict.CRASH):
                self._report(members, (), result)
            elif is_sound:  # it may well be too large to be taken, or to be ready in time
                self._size = max(min(self._size, len(members) - 1), self._size // 2, 2)
                self._surprises += len(members) == self._size == 2
        first = finals[members[0]]
        finals[members[0]] = replace(first, incidents=(*result.incidents, *first.incidents))
        return finals

    def _by_values(self, pack: PackTrial, result: Result) -> Finals:
        """For a pack that the device has run whole."""
        members, shared = pack.members, self._shared(pack, result)
        passed = [x for x in members if shared[x].verdict is Verdict.PASS]
        # A compiler may also be wrong only on a model of one op. So new ops are sampled alone.
        finals = self._alone([x for x in passed if x.case.op not in self._seen_alone][:1])
        if len(_sound(finals)) < len(finals):
            self._surprises += 1
            passed = []
        for trial in (x for x in passed if x not in finals):
            own = replace(shared[trial], packed=len(members), board=result.board)
            finals[trial] = self._noted(trial, self._runner.explained(trial, own))
        finals |= self._alone([x for x in members if x not in finals])

        wrong = (x for x in members if shared[x].verdict is Verdict.FAIL)
        if suspect := [x for x in wrong if finals[x].verdict is Verdict.PASS][:1]:
            sound = [x for x in members if x in _sound(finals)]
            # A case that is wrong alone may spoil its neighbours, and is reported itself.
            is_spoilt = len(sound) < len(members) and not self._fails(sound, suspect)
            if not (is_spoilt and self._fails(members, suspect)):
                self._report(members if is_spoilt else sound, suspect, shared[suspect[0]])
        return finals

    def _shared(self, pack: PackTrial, result: Result) -> dict[CaseTrial, Result]:
        seconds = result.seconds / len(pack.members)
        pairs = zip(pack.members, pack.shares(), strict=True)
        return {x: x.ruled_on(share, self._runner.device, seconds) for x, share in pairs}

    def _apart(self, pack: PackTrial) -> Finals:
        """A compiler mostly names the tensor that it stumbled on, which spares a search for it.

        That is a mere hint: however they are parted, each case gets a verdict of its own.
        """
        members, outcome = pack.members, pack.outcome
        if outcome.ending is Ending.TIMEOUT:  # each step of a search would take that long again
            return self._alone(members)
        said = outcome.message + outcome.log * (outcome.ending is not Ending.DONE)
        numbers = {int(number) for number in _MEMBER.findall(said)}
        named = [x for number, x in enumerate(members) if number in numbers]
        finals = self._alone(named if 2 * len(named) <= len(members) else ())
        finals |= self._alone([x for x in members if x not in finals and not self._is_promising(x)])
        left = [x for x in members if x not in finals]
        is_found = len(_sound(finals)) < len(finals)
        for part in filter(None, [left] if is_found else [left[::2], left[1::2]]):
            unlikely = [x for x in part if not self._is_promising(x)]
            finals |= self._alone(unlikely)
            if rest := [x for x in part if x not in unlikely]:
                finals |= self._concluded(self._unit(rest))
        return finals

    def _fails(self, members: Trials, suspects: Trials) -> bool:
        """Whether these are wrong in such a pack or, with no suspects, the pack as a whole is."""
        if len(members) < 2:
            return False
        pack = PackTrial(members, self._runner.config)
        result = self._runner.attempt(pack)
        if result.verdict is not Verdict.PASS:
            return result.verdict in FAILURES and not suspects
        shared = self._shared(pack, result)
        return any(shared[x].verdict is Verdict.FAIL for x in suspects)

    def _report(self, members: Trials, suspects: Trials, seen: Result) -> None:
        """A fault of a pack is the result of the smallest that shows it, whose id repeats it."""
        self._surprises += 1
        runner, repeats = self._runner, self._fails(members, suspects)
        if repeats:
            members = _fewest(members, suspects, lambda part: self._fails(part, suspects))
        trial = trial_of(PackTrial(members, runner.config).case, runner.config)
        again = runner.attempt(trial)
        failed = again if again.verdict in FAILURES else replace(seen, case=trial.name, op=PACK)
        said = f"it failed only when packed: each of its cases passes alone\n{failed.diagnosis}"
        failed = replace(failed, reason=Reason.PACKED_ONLY, diagnosis=said, mismatch=None)
        self._faults.append(runner.expectations.settle(failed, None if repeats else again))


def _sound(finals: Finals) -> list[CaseTrial]:
    return [x for x, result in finals.items() if result.verdict in (Verdict.PASS, Verdict.SKIP)]


def _kinds(trial: CaseTrial) -> list[object]:
    op, dtype = trial.case.op, trial.case.recipe.dtype
    return [(op, dtype), op, dtype]


def _fewest(members: Trials, kept: Trials, fails: Callable[[Trials], bool]) -> Trials:
    """Leaves out ever shorter stretches of them, for as long as the rest fail."""
    length, tries = len(members) // 2, 0
    while length:
        others = [x for x in members if x not in kept]
        for start in range(0, len(others), length):
            part = [x for x in members if x not in others[start : start + length]]
            if (tries := tries + 1) <= _MOST_TRIES and fails(part):
                members = part
        length //= 2
    return members
