"""Test vectors for a model with state that is run under load."""

from __future__ import annotations

from dataclasses import replace

from npuvet.errors import NpuvetError
from npuvet.formats.network import Network
from npuvet.judge.comparators import Absent
from npuvet.reference.answer import NoReferenceError, ReferenceOptions
from npuvet.reference.runtimes import ReferenceRuntimes
from npuvet.reference.sequence.drift import Drift
from npuvet.reference.sequence.feed import Feed
from npuvet.reference.sequence.layout import Call
from npuvet.reference.sequence.trajectory import (
    SEQUENCES,
    InvalidStepError,
    Trajectory,
    require_room,
)
from npuvet.reference.vectors import Vectors


def calls_of(feed: Feed) -> list[list[Call]]:
    """Of each sequence. The vectors have a sample for each, in this order."""
    return [list(feed.sequence(number).calls) for number in range(SEQUENCES)]


def sequence_vectors(
    feed: Feed, options: ReferenceOptions, runtimes: ReferenceRuntimes, runtime: str
) -> Vectors:
    """The `runtimes` must stay at hand, since the comparator may ask for more."""
    if not isinstance(feed.layout.decode.model, Network):
        return unjudged(
            feed, Absent(why="a compiled model's steps have none", tolerance=options.tolerance)
        )
    drift = Drift(trajectory := Trajectory(feed, options, runtimes, runtime))
    try:
        drift.prepare()
    except InvalidStepError as error:
        raise NpuvetError(str(error)) from None
    except NoReferenceError as error:
        return unjudged(feed, Absent(why=str(error), tolerance=options.tolerance))
    if trajectory.own_word:
        drift.notes = [f"{trajectory.own_word.capitalize()}, so a fault there would not show."]
    assert trajectory.coverage is not None
    reach = replace(trajectory.coverage.of_the_whole(), not_run=())
    samples = [turn.arrays for turn in trajectory.turns()]
    if reach.unjudged == 1:
        return Vectors(samples, Absent(why=trajectory.own_word, tolerance=options.tolerance))
    return Vectors(samples, drift, reach=reach)


def unjudged(feed: Feed, comparator: Absent) -> Vectors:
    """With tokens at random."""
    layout, samples = feed.layout, []
    shown = (edge for name, edge in layout.decode.outputs.items() if name in layout.shown)
    require_room(sum(edge.bytes for edge in shown), layout.steps)
    for sequence in map(feed.sequence, range(SEQUENCES)):
        for call in sequence.calls:
            samples.append(sequence.arrays(call))
            sequence.advance(call, None, repeats=False)
    return Vectors(samples, comparator)
