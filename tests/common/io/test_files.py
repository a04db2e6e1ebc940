"""Writes that survive a power cut, and another program's hold on the file."""

import errno
import os
import stat
import sys
from pathlib import Path

import pytest

from farmfed.common.io.files import private_folder, write_atomically


@pytest.fixture
def synced(monkeypatch):
    """The inode of everything that is synced, with the names in it at that time if it is a folder."""
    seen = {}

    def fsync(descriptor):
        status = os.fstat(descriptor)
        seen[status.st_ino] = os.listdir(descriptor) if stat.S_ISDIR(status.st_mode) else None  # noqa: PTH208

    monkeypatch.setattr(os, "fsync", fsync)
    return seen


def hold(monkeypatch, times, winerror=32):
    """Make renames fail, as they do on Windows while another program has the file open."""
    replace, attempts = Path.replace, []

    def held(source, target):
        attempts.append(target)
        if len(attempts) > times:
            return replace(source, target)
        error = PermissionError(errno.EACCES, "Access is denied")
        error.winerror = winerror
        raise error

    monkeypatch.setattr(Path, "replace", held)
    return attempts


def test_a_new_name_and_every_new_folder_above_it_reach_the_disk(tmp_path, synced):
    path = private_folder(tmp_path / "data" / "privacy") / "old" / "farm.json"
    write_atomically(path, b"spent")
    for entry in (path, *path.parents[:3]):
        assert synced[entry.parent.stat().st_ino] == [entry.name]
    assert stat.S_IMODE(path.parents[1].stat().st_mode) == 0o700


def test_windows_syncs_the_file_under_its_new_name(tmp_path, monkeypatch):
    path, existed = tmp_path / "new" / "farm.json", []
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        patch.setattr(os, "fsync", lambda descriptor: existed.append((path.exists(), os.fstat(descriptor).st_ino)))
        write_atomically(path, b"spent")
    assert existed == [(False, path.stat().st_ino), (True, path.stat().st_ino)]


def test_a_folder_that_cannot_be_synced_is_written_to_but_a_failing_disk_is_reported(tmp_path, monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(failure, os.strerror(failure))

    monkeypatch.setattr(os, "fsync", fsync)
    failure = errno.EINVAL
    write_atomically(tmp_path / "a", b"")
    failure = errno.EIO
    with pytest.raises(OSError, match="Input/output"):
        write_atomically(tmp_path / "a", b"")


@pytest.mark.parametrize("winerror", [5, 32, 33])
def test_a_file_that_is_held_for_a_moment_is_written(tmp_path, monkeypatch, winerror):
    hold(monkeypatch, 3, winerror)
    write_atomically(tmp_path / "a", b"new")
    assert (tmp_path / "a").read_bytes() == b"new"


def test_a_file_that_stays_held_is_named_and_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("farmfed.common.io.disk.SECONDS_FOR_A_HELD_FILE", 0.05)
    (path := tmp_path / "a.csv").write_bytes(b"old")
    hold(monkeypatch, 10**6)
    with pytest.raises(PermissionError, match=r"another program.*a\.csv"):
        write_atomically(path, b"new")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_a_plain_refusal_is_not_tried_again(tmp_path, monkeypatch):
    attempts = hold(monkeypatch, 1, winerror=None)
    with pytest.raises(PermissionError):
        write_atomically(tmp_path / "a", b"")
    assert len(attempts) == 1
