"""When to show progress: a terminal redraws one line, and a log gets a new one now and then."""

from __future__ import annotations

from rich.console import Console

_LONGEST_SILENCE = 300  # seconds; CI runners end a silent job


def can_redraw(console: Console) -> bool:
    """A CI job's FORCE_COLOR makes Rich take its log for a terminal."""
    return console.file.isatty() and console.is_terminal and not console.is_dumb_terminal


class Heartbeat:
    """Is due ever less often, so that a night's log stays short."""

    def __init__(self, first: float) -> None:
        self._first = self._due = first

    def is_due(self, seconds: float) -> bool:
        if seconds < self._due:
            return False
        self._due = seconds + min(max(seconds / 2, self._first), _LONGEST_SILENCE)
        return True
