"""What the reader of any run must know beside its results: of placement, boards and links."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from npuvet.device.target import IN_PROCESS, ON_A_CPU, UNCACHED, UNKNOWN_PLACEMENT
from npuvet.judge.check import Check
from npuvet.judge.load import Load
from npuvet.judge.run import Board, Run
from npuvet.judge.summary import IN_PROCESS_NOTICE
from npuvet.judge.verdict import Result


def notices(run: Run) -> Iterator[str]:
    if UNKNOWN_PLACEMENT.items() <= run.versions.items():
        yield "Placement is unknown: this target cannot tell whether a CPU ran any of it."
    yield from _device_notices(run)
    counts = Counter(result.board for result in run.results)
    alone = Counter(result.board for result in run.results if result.passes_on)
    started = [board for board in run.boards if board.versions]
    for board in run.boards:
        said = [f"{counts[board.name]:,} results"] * (len(run.boards) > 1)
        said = [] if isinstance(run, Load) else said
        if count := alone[board.name]:
            said.append(f"ONLY THIS BOARD fails {count:,} that another passes")
        said += _incidents(run, board.name)
        if board.versions and (odd := _differences(board, started[0])):
            said.append(f"unlike {started[0].name}, it has {odd}")
        if board.lost:
            said.append(f"lost: {board.lost}")
        if said:
            yield f"{board.name}: {'; '.join(said)}"
    yield from (f"Meanwhile {incident}." for incident in _incidents(run, ""))


def _device_notices(run: Run) -> Iterator[str]:
    versions = run.versions
    if ON_A_CPU.items() <= versions.items():
        device = versions.get("device")
        yield f"The provider's device is {device}, so a CPU may have run all of it, and no NPU."
    if (own := versions.get("precision", run.precision)) != run.precision == "fp32":
        yield f"This device computes floats in {own}, and was held to fp32. Give --precision {own}."
    if IN_PROCESS.items() <= versions.items():
        yield IN_PROCESS_NOTICE
    if UNCACHED.items() <= versions.items():
        yield "No compiled model is kept for later runs, since the compiler tells no version."
    if packed := sum(bool(result.packed) for result in run.results):
        yield f"{packed:,} of the passes shared a model with other cases. --pack 1 runs each alone."


def on_board(result: Result) -> list[str]:
    """The words that send a command to where this result came from, if they can."""
    return ["--on", result.board] if result.board.lower().startswith("ssh:") else []


def only_there(result: Result) -> str:
    return f"only on {result.board}: it passes on {result.passes_on}" if result.passes_on else ""


def _incidents(run: Run, board: str) -> Iterator[str]:
    found = [(x, r.case) for r in run.results if r.board == board for x in r.incidents]
    firsts = dict(reversed(found))
    for incident, count in Counter(incident for incident, _ in found).items():
        at = "" if isinstance(run, Load) else f", {'first ' * (count > 1)}at {firsts[incident]}"
        yield incident + f" {count:,} times" * (count > 1) + at


def _differences(board: Board, first: Board) -> str:
    odd = (item for item in board.versions.items() if item not in first.versions.items())
    return ", ".join(f"{name} {version[:16]}" for name, version in odd)


def untested(run: Run) -> str:
    """The words for a run that neither passed nor failed."""
    return "no verdict" if isinstance(run, Check) else "nothing tested"
