"""Finds the file beside a model in which it keeps its weights."""

from pathlib import Path, PurePath

from npuvet.formats.network import MalformedError


def find(folder: Path, name: str, end: float) -> Path:
    """Raises MalformedError unless it is in the model's folder, and has `end` bytes or more."""
    location = PurePath(name)
    if location.is_absolute() or ".." in location.parts:
        raise MalformedError(f"its weights are in {location}, which is outside its folder")
    path = folder / location
    if not path.is_file():
        raise MalformedError(f"its weights are in {path}, which is missing. Copy that file too")
    if end > (size := path.stat().st_size):
        raise MalformedError(
            f"its weights are in {path}, which has only {size:,} bytes. "
            "Is that file cut short, or a Git LFS pointer"
        )
    return path
