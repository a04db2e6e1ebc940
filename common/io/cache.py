"""A disk cache for results that are slow to compute, under keys that are made from content."""

import os
import shutil
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from ..errors import UserError
from .files import cache_folder, make_private, private_folder

DEFAULT_GIGABYTES = 10
PAGE_BYTES = 16384
FILE_NAME = "photos-2.sqlite"
"""Its number rises when the same key would get another value. Caches with other numbers are deleted."""


def cache_limit() -> int:
    """Return the most bytes that the cache may take, as `FARMFED_CACHE_GB` sets it."""
    setting = os.environ.get("FARMFED_CACHE_GB", DEFAULT_GIGABYTES)
    try:
        return max(int(float(setting) * 1e9), 0)
    except ValueError, OverflowError:
        raise UserError(f"FARMFED_CACHE_GB is '{setting}'. Set it to a number of gigabytes, such as 5.") from None


class Cache:
    """A store of bytes by key, in SQLite, that threads and processes can share. Each value has a checksum.

    When full it drops what this process has not used, oldest first, and then stores no more. Always dropping the
    oldest entry would lose each one just before the next pass over the photos needs it.

    Args:
        folder: Where the database is. The default is the user's cache folder.
        limit: The most bytes to take. The default is `cache_limit()`. It never takes over half of the free disk.
    """

    def __init__(self, folder: Path | None = None, limit: int | None = None) -> None:
        self.folder = private_folder(folder or cache_folder())
        make_private(self.folder)  # Another command may have made it first, for something that is no secret.
        self._path = self.folder / FILE_NAME
        self._limit = cache_limit() if limit is None else limit
        self._opened_at = time.time()
        self._lock = threading.Lock()
        for path in self.folder.glob("photos-*.sqlite*"):
            if not path.name.startswith(FILE_NAME):
                _remove(path)
        try:
            self._open()
        except sqlite3.DatabaseError:
            self._start_afresh()

    def get(self, key: str) -> bytes | None:
        """Return the value of a key, or None if the cache lacks it or it is damaged."""
        with self._access():
            row = self._db.execute("SELECT used, checksum, value FROM entries WHERE key = ?", (key,)).fetchone()
            if row is None:
                return None
            used, checksum, value = row
            if not (isinstance(used, float) and isinstance(value, bytes) and checksum == _checksum(key, value)):
                self._db.execute("DELETE FROM entries WHERE key = ?", (key,))
                return None
            if used < self._opened_at:
                self._db.execute("UPDATE entries SET used = ? WHERE key = ?", (time.time(), key))
            return value
        return None

    def put(self, key: str, value: bytes) -> None:
        """Store a value if there is room for it. A key that is already there keeps its value."""
        with self._access():
            while not self._insert(key, value) and self._drop_oldest():
                pass

    @contextmanager
    def _access(self) -> Iterator[None]:
        """Use the database. One that is busy, damaged or out of disk costs time, and must not end a run."""
        with self._lock:
            try:
                yield
            except sqlite3.DatabaseError as error:
                # The subclasses are for passing troubles. Damage raises the class itself.
                if type(error) is sqlite3.DatabaseError:
                    with suppress(UserError, OSError):
                        self._start_afresh()

    def _open(self) -> None:
        private_folder(self.folder)
        self._db = sqlite3.connect(self._path, timeout=60, isolation_level=None, check_same_thread=False)
        available_bytes = self._path.stat().st_size + shutil.disk_usage(self.folder).free // 2
        pages = min(self._limit, available_bytes) // PAGE_BYTES
        # SQLite does not wait for other processes when it changes the journal mode.
        with FileLock(self.folder / ".opening"):
            self._db.executescript(f"""
                PRAGMA page_size = {PAGE_BYTES}; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
                CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, used REAL, checksum INTEGER, value BLOB);
                CREATE INDEX IF NOT EXISTS by_use ON entries (used);
                PRAGMA max_page_count = {max(pages, 1)};
            """)

    def _start_afresh(self) -> None:
        """Replace a damaged database with an empty one."""
        if hasattr(self, "_db"):
            self._db.close()
        for path in self.folder.glob(f"{FILE_NAME}*"):
            _remove(path)
        try:
            self._open()
        except sqlite3.DatabaseError as error:
            raise UserError(f"The cache {self._path} cannot be opened: {error}. Run `farmfed cache --clear`.") from None

    def _insert(self, key: str, value: bytes) -> bool:
        """Store a value, and return False if the cache is full."""
        row = (key, time.time(), _checksum(key, value), value)
        try:
            self._db.execute("INSERT OR IGNORE INTO entries VALUES (?, ?, ?, ?)", row)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_FULL:
                raise
            return False
        return True

    def _drop_oldest(self) -> int:
        """Drop a few entries that have not been used since the cache was opened, and return how many."""
        oldest = "SELECT rowid FROM entries WHERE used < ? ORDER BY used LIMIT 32"
        return self._db.execute(f"DELETE FROM entries WHERE rowid IN ({oldest})", (self._opened_at,)).rowcount


def _checksum(key: str, value: bytes) -> int:
    """Cover the key too, since a damaged index can lead to another key's value."""
    return zlib.crc32(value, zlib.crc32(key.encode()))


def _remove(path: Path) -> None:
    with suppress(OSError):  # On Windows, another process may hold it open.
        path.unlink()
