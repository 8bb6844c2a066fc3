"""Reads and writes the user's files, with errors that name the cause."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from npuvet.errors import NpuvetError

StrPath = str | os.PathLike[str]


@contextlib.contextmanager
def drafted(folder: Path) -> Iterator[Path]:
    """A place to write to. What is there at the end moves into `folder`. Raises NpuvetError.

    The files are written whole or not at all, so that the same command can be tried again.
    """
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


def require_empty(folder: Path) -> None:
    with readable(folder):
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise NpuvetError(f"{folder} already holds something. Use another --out.")


@contextlib.contextmanager
def readable(path: Path) -> Iterator[None]:
    """Turns whatever keeps a file from being read into an NpuvetError."""
    try:
        yield
    except OSError as error:
        raise NpuvetError(f"cannot read {path}: {error.strerror or error}.") from None
    except MemoryError:
        raise NpuvetError(f"cannot read {path}: it does not fit in memory.") from None
    except UnicodeDecodeError:
        raise NpuvetError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def content_of(path: Path, most_mebibytes: int = 512) -> bytes:
    """Raises OSError or NpuvetError. By default a file may hold over a million results."""
    if path.stat().st_size > most_mebibytes << 20:
        raise NpuvetError(f"{path} is past the limit of {most_mebibytes} MiB.")
    if not path.is_file():  # a pipe would hang, and a device might never end
        raise NpuvetError(f"{path} is not a plain file.")
    return path.read_bytes()


def write_whole(path: Path, content: bytes, mode: str = "wb", cure: str = "") -> None:
    """Raises NpuvetError, and then leaves no part that could be taken for the whole."""
    try:
        with path.open(mode) as file:
            try:
                file.write(content)
                file.flush()
            except BaseException:
                if path.is_file() and not path.is_symlink():
                    path.unlink()
                raise
    except FileExistsError:
        raise NpuvetError(f"{path} already exists.{cure}") from None
    except OSError as error:
        raise NpuvetError(f"cannot write {path}: {error.strerror}.{cure}") from None


def write_tree(folder: Path, files: Mapping[str, bytes]) -> None:
    """Each name is a path from the folder. Raises OSError."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def unwritable(folder: Path, error: OSError, cure: str = "") -> NpuvetError:
    if isinstance(error, FileExistsError | NotADirectoryError):
        return NpuvetError(f"cannot write to {folder}: a file is in the way. Use another --out.")
    return NpuvetError(f"cannot write to {folder}: {error.strerror}.{cure}")


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
