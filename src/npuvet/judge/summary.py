"""What a result of the Python API does by itself: it is true only if it passed, prints in a few
lines, shows in a notebook, and can raise its diagnosis."""

from __future__ import annotations

import abc
import html
from collections.abc import Sequence
from typing import TypeVar

from npuvet.errors import VerdictError
from npuvet.judge.verdict import Result
from npuvet.printable import printable

IN_PROCESS_NOTICE = (
    "The target ran in your own process. A crash there would have ended it, and a call that hung "
    "may still be running."
)
_PRINTED, _RAISED, _SHOWN = 3, 10, 50  # results

Self = TypeVar("Self", bound="Summary")


class Summary(abc.ABC):
    @property
    @abc.abstractmethod
    def ok(self) -> bool: ...

    @abc.abstractmethod
    def _lines(self) -> Sequence[str]:
        """The verdict, and then any figures and notices."""

    @abc.abstractmethod
    def _causes(self) -> Sequence[Result]:
        """The results that keep it from passing."""

    def raise_for_verdict(self: Self) -> Self:
        """Raises VerdictError, which is an AssertionError, unless it passed."""
        __tracebackhide__ = True
        if not self.ok:
            raise VerdictError(self._text(_RAISED, in_full=True))
        return self

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return self._text(_PRINTED, in_full=False)

    def _text(self, most: int, *, in_full: bool) -> str:
        lines, causes = list(self._lines()), self._causes()
        for result in causes[:most]:
            said = result.diagnosis.splitlines() + result.log.splitlines()[-6:]
            lines.append(f"  {result.case}: {result.verdict}" + "".join(f": {x}" for x in said[:1]))
            lines += [f"    {line}" for line in said[1:] if in_full]
        lines += [f"  and {len(causes) - most:,} more"] * (len(causes) > most)
        return printable("\n".join(lines))

    def _repr_html_(self) -> str:
        def tag(name: str, text: str) -> str:
            style = "text-align: left; white-space: pre-wrap"
            return f'<{name} style="{style}">{html.escape(printable(text))}</{name}>'

        (first, *others), causes = self._lines(), self._causes()
        others += [f"The first {_SHOWN} of {len(causes):,}:"] * (len(causes) > _SHOWN)
        cells = (
            (result.case, result.verdict.value, result.diagnosis) for result in causes[:_SHOWN]
        )
        rows = "".join(f"<tr>{''.join(tag('td', x) for x in row)}</tr>" for row in cells)
        notes = "".join(tag("div", line) for line in others)
        return f"<div>{tag('b', first)}{notes}{f'<table>{rows}</table>' * bool(rows)}</div>"
