"""Writing that survives a kill, a power cut and a full disk."""

import contextlib
import os
from collections.abc import Generator
from pathlib import Path

from paceline.errors import SaveError


@contextlib.contextmanager
def writing(path: Path) -> Generator[None]:
    try:
        yield
    except SaveError:
        raise
    except OSError as error:
        raise SaveError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_atomically(path: Path, content: bytes) -> None:
    """Whenever it ends, the old file or the new one is there, whole. Once it returns, the new one is on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        _make_folder(path.parent)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        _sync_names(path.parent)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_names(folder.parent)


def _sync_names(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
