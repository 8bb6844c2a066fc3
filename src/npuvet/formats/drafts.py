"""Writes a set of files whole or not at all, so that the same command can be tried again."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from npuvet.errors import NpuvetError


@contextlib.contextmanager
def drafted(folder: Path) -> Iterator[Path]:
    """A place to write to. What is there at the end moves into `folder`. Raises NpuvetError."""
    try:
        with contextlib.ExitStack() as unless_written:
            if not folder.is_dir():
                folder.mkdir(parents=True)
                unless_written.callback(_remove_if_empty, folder)
            with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder) as draft:
                yield Path(draft)
                for path in list(Path(draft).iterdir()):
                    path.replace(folder / path.name)
            unless_written.pop_all()
    except OSError as error:
        raise unwritable(folder, error) from None


def unwritable(folder: Path, error: OSError, cure: str = "") -> NpuvetError:
    if isinstance(error, FileExistsError | NotADirectoryError):
        return NpuvetError(f"cannot write to {folder}: a file is in the way. Use another --out.")
    return NpuvetError(f"cannot write to {folder}: {error.strerror}.{cure}")


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
