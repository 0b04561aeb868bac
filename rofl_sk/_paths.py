"""The one way in for paths, and the one way to write a file."""

import os
import shutil
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from typing import IO

PathLike = str | os.PathLike[str]
_TEMPORARY, _RETRIES = ".rofl_sk-*.tmp", 10


def as_path(path: PathLike) -> Path:
    """Return `path` with a leading ``~`` expanded."""
    return Path(os.path.expanduser(path))


def readable_path(path: PathLike) -> Path:
    """Do what `as_path` does, with Python's own error if the file cannot be opened.

    A library that is given a missing file or a folder would call it damaged.
    """
    path = as_path(path)
    path.open("rb").close()
    return path


def unreadable(path: PathLike, kind: str, error: object, damaged: bool) -> ValueError:
    """Return the error for a file that a library refused, in that library's words.

    Call it `damaged` only on evidence: a sound file can be of a kind that is not read.
    """
    verdict = "is damaged or cut off" if damaged else f"cannot be read as {kind}"
    return ValueError(f"{path} {verdict} ({error}).")


def writable_path(path: PathLike) -> Path:
    """Return the file that `path` resolves to, unless no file can be written there."""
    target = Path(os.path.realpath(as_path(path)))
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder. Name a file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot write {path}: its folder does not exist. Create {target.parent}."
        )
    return target


def write_atomically(path: PathLike, content: bytes) -> None:
    """Replace the file at `path` whole, or leave it as it was. It keeps its mode."""
    target = writable_path(path)
    _clear_leftovers(target.parent)
    for _ in range(_RETRIES):
        # Locks may not reach other machines, so a save there can clear our file.
        with suppress(FileNotFoundError):
            return _replace(target, content)
    _replace(target, content)


def _replace(target: Path, content: bytes) -> None:
    temporary = target.with_name(_TEMPORARY.replace("*", uuid.uuid4().hex[:12]))
    try:
        with open(temporary, "xb") as file:
            with suppress(OSError):  # not every file system has locks
                _lock(file, exclusive=True)
            if target.exists():  # first, so that a private file is never on show
                shutil.copymode(target, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def _lock(file: IO[bytes], exclusive: bool) -> None:
    """Lock `file` until it is closed or its process dies, or raise an OSError."""
    if sys.platform != "win32":  # where an open file cannot be deleted anyway
        import fcntl

        fcntl.flock(
            file, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB
        )


def _clear_leftovers(folder: Path) -> None:
    """Delete the temporary files of saves that were killed. Live ones hold a lock."""
    for path in folder.glob(_TEMPORARY):
        with suppress(OSError):
            with open(path, "rb") as file:
                _lock(file, exclusive=False)
            path.unlink()
