"""Changes to folders that survive a power cut, and that outwait another program's brief hold on a file."""

import errno
import os
import sys
from collections.abc import Callable
from pathlib import Path

from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_exponential

SECONDS_FOR_A_HELD_FILE = 10
# What Windows answers while antivirus or a reader has a file open: access denied, and sharing or lock violation.
HELD_ERRORS = (5, 32, 33)
# Some network and shared file systems cannot sync a folder, and nothing can be synced that may not be opened.
UNSYNCABLE_ERRORS = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF, errno.EACCES)


def make_folder(path: Path, mode: int = 0o777) -> None:
    """Create a folder with `mode`, unless it exists, and any that are missing above it."""
    if not path.is_dir():
        if path.parent != path:
            make_folder(path.parent)
        path.mkdir(mode, exist_ok=True)
        _sync_folder(path.parent)


def replace_file(source: Path, target: Path) -> None:
    """Rename a file within its folder, over any that has the new name."""
    _once_free(lambda: source.replace(target))
    _sync_folder(target.parent)
    if sys.platform == "win32":
        _sync(target, os.O_RDWR)  # There a file's name goes to the disk with its other metadata.


def remove_file(path: Path) -> None:
    """Remove a file, if it exists. A power cut may bring it back."""
    _once_free(lambda: path.unlink(missing_ok=True))


def _once_free(change: Callable[[], object]) -> None:
    """Make a change to a file, and try again for a while if another program holds that file."""
    attempts = Retrying(
        retry=retry_if_exception(_is_held),
        wait=wait_exponential(multiplier=0.01, max=0.5),
        stop=stop_after_delay(SECONDS_FOR_A_HELD_FILE),
        reraise=True,
    )
    try:
        attempts(change)
    except OSError as error:
        if _is_held(error):
            error.strerror = "It is open in another program, or is read-only"
        raise


def _is_held(error: BaseException) -> bool:
    return getattr(error, "winerror", None) in HELD_ERRORS


def _sync_folder(folder: Path) -> None:
    """Write a folder's list of names to the disk. Windows does not let Python open a folder."""
    if sys.platform != "win32":
        _sync(folder, os.O_RDONLY)


def _sync(path: Path, flags: int) -> None:
    try:
        descriptor = os.open(path, flags)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in UNSYNCABLE_ERRORS:
            raise
