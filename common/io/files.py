"""Where farmfed keeps things, and how it writes what must survive a crash."""

import hashlib
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from ..errors import UserError
from .disk import make_folder, remove_file, replace_file

LOCK_FILE = ".lock"


def cache_folder() -> Path:
    """Return the user's cache folder, which holds only what can be computed or fetched again."""
    home = os.environ.get("FARMFED_HOME")
    return Path(home, "cache") if home else platformdirs.user_cache_path("farmfed", appauthor=False)


def data_folder() -> Path:
    """Return the user's data folder, which holds credentials, and a farm's log and place in the current run."""
    home = os.environ.get("FARMFED_HOME")
    return Path(home, "data") if home else platformdirs.user_data_path("farmfed", appauthor=False)


def private_folder(path: Path) -> Path:
    """Create a folder that only its owner may enter, unless it exists, and return it."""
    make_folder(path, 0o700)
    return path


def make_private(path: Path) -> None:
    """Take away all access to a file or a folder but its owner's, where the file system has such rights."""
    with suppress(OSError):  # FAT and many network shares refuse.
        path.chmod(path.stat().st_mode & 0o700)


def write_atomically(path: Path, content: bytes, *, secret: bool = False) -> None:
    """Write a file so that, after a crash, it holds either all of `content` or what it held before.

    Once this returns, a power cut no longer undoes the write.

    Args:
        path: The file. Its folder is created if need be.
        content: All of its bytes.
        secret: Whether only its owner may read it.
    """
    make_folder(path.parent)
    draft = path.with_name(f".{secrets.token_hex(8)}.draft")
    try:
        draft.touch(mode=0o600 if secret else 0o666)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        replace_file(draft, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with suppress(OSError):  # Else this would hide why the write failed.
            remove_file(draft)


@contextmanager
def exclusive_use(folder: Path, if_taken: str) -> Iterator[None]:
    """Keep other processes out of a folder, and remove the drafts that a crash left in it.

    The system lifts the lock when a process dies.

    Args:
        folder: The folder to lock.
        if_taken: The message of the UserError that is raised if another process has the lock.
    """
    lock = FileLock(folder / LOCK_FILE, timeout=0.5)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(if_taken) from None
    try:
        for draft in folder.rglob(".*.draft"):
            remove_file(draft)
        yield
    finally:
        lock.release()


def is_locked(path: Path) -> bool:
    """Return whether a process holds the lock file at `path`."""
    try:
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True


def refuse_writing_inside(data: Path, out: Path, option: str = "--out") -> None:
    """Raise a UserError if an output would land in the user's data.

    Args:
        data: The user's folder or file, which is only ever read.
        out: Where the command would write.
        option: The option that sets `out`, for the message.
    """
    if out.resolve().is_relative_to(data.resolve()):
        raise UserError(
            f"{out} is, or is inside, the data at {data}, where nothing is written. Choose another {option}."
        )


def file_name(text: str) -> str:
    """Return a file name for any text.

    It is safe on any system, and differs for different texts even where letter case is ignored.
    """
    slug = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:60]
    if text == slug and "-" in text:
        return text
    return f"{slug}_{hashlib.sha256(ascii(text).encode()).hexdigest()[:8]}"


def shown_within(source: Path, path: Path) -> str:
    """Return a photo's path as it is shown: relative to its source, if it lies there.

    Args:
        source: A folder of photos, or a manifest, which stands for its folder.
        path: The photo. A manifest may name files anywhere.
    """
    folder = source if source.is_dir() else source.parent
    return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()


def require_suffix(out: Path, suffix: str) -> None:
    """Raise a UserError unless an output's name ends in `suffix`.

    A slip on the command line must not overwrite a photo or a model.
    """
    if out.suffix.lower() != suffix:
        raise UserError(f"{out} does not end in {suffix}. Give a name that does.")


def require_known_format(what: object, found: int, newest: int) -> None:
    """Raise a UserError if something was written in a newer format than this farmfed reads.

    Args:
        what: Its path or name, for the message.
        found: The format version that it carries.
        newest: The newest version that can be read.
    """
    if found > newest:
        raise UserError(f"{what} was written by a newer farmfed (format {found}). Upgrade farmfed to open it.")
