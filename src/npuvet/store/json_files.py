"""Reads the JSON files of a run's folder, and names any damage in them."""

import contextlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from npuvet.errors import NpuvetError
from npuvet.files import content_of, readable
from npuvet.judge.verdict import FAILURES, Result
from npuvet.store.records import read_result

FORMAT = 1


def read_results(path: Path, *, skip_damaged: bool = False) -> list[Result]:
    """Each case's last result in a journal. A last line that a crash tore is dropped.

    Any other damage raises NpuvetError, unless the caller is about to run those cases again.
    """
    with reading(path):
        lines = content_of(path).rstrip().splitlines()
    results: dict[str, Result] = {}
    for number, line in enumerate(lines, start=1):
        try:
            with reading(path, number):
                text = line.decode("utf-8-sig")
                if text.strip() and not (number == len(lines) and _is_torn(text)):
                    result = _journalled(json.loads(text))
                    results[result.case] = result
        except NpuvetError:
            if not skip_damaged:
                raise
    return list(results.values())


def _journalled(record: object) -> Result:
    """Raises ValueError for what no run can have written."""
    result = read_result(record)
    if result.verdict in FAILURES and not result.unexpected:  # or the run would pass
        raise ValueError(f"a {result.verdict} is not marked `unexpected`")
    return result


def versioned(path: Path) -> dict[str, Any]:
    record = json.loads(content_of(path).decode("utf-8-sig"), object_hook=_finite)
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise ValueError("it has no format number")
    if record["format"] > FORMAT:
        raise NpuvetError(f"{path} is from a newer npuvet. Upgrade this one to read it.")
    return record


def _finite(record: dict[str, Any]) -> dict[str, Any]:
    """Python's JSON takes NaN, with which every comparison is false, and integers of any size."""
    for key, value in record.items():
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, int | float) and not abs(each) <= sys.float_info.max:
                raise ValueError(f"`{key}` is not a finite number")
    return record


@contextlib.contextmanager
def reading(path: Path, line: int | None = None) -> Iterator[None]:
    try:
        with readable(path):
            yield
    except (ValueError, RecursionError) as error:
        reason = "it nests too deeply" if isinstance(error, RecursionError) else str(error)[:300]
        if isinstance(error, json.JSONDecodeError):
            line, reason = line or error.lineno, f"not JSON ({error.msg}, column {error.colno})"
        place = f" at line {line}" if line else ""
        raise NpuvetError(
            f"{path} is damaged{place}: {reason}. Restore it, or run again."
        ) from None


def _is_torn(line: str) -> bool:
    """Whether it is an object that never closes, or the zeros that a power cut may leave."""
    try:
        json.JSONDecoder().raw_decode(line.lstrip())
    except json.JSONDecodeError:
        return line.lstrip().startswith(("{", "\0"))
    return False
