"""What a farm must remember between requests, kept on disk so that a power cut loses nothing."""

import secrets
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import safe_open

from ..common.arrays import Arrays
from ..common.io.files import write_atomically
from ..common.secagg.crypto import KEY_BYTES, derive_key, keystream

FORMAT_VERSION = 1


class ClientState:
    """A farm's folder of notes. A note is a file of named arrays, under a topic and a key, and lasts for one run."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._learnt = folder / f"learnt.v{FORMAT_VERSION}.txt"

    def has(self, topic: str, key: str) -> bool:
        """Tell whether this note exists."""
        return self._path(topic, key).exists()

    def read(self, topic: str, key: str, prefix: str) -> Arrays:
        """Return a note's arrays whose names start with `prefix`, without it. A missing note has none."""
        if not self.has(topic, key):
            return {}
        with safe_open(self._path(topic, key), "numpy") as note:
            names = [name for name in note.offset_keys() if name.startswith(prefix)]
            return {name.removeprefix(prefix): note.get_tensor(name) for name in names}

    def write(self, topic: str, key: str, arrays: Arrays, *, also_keep: str = "") -> None:
        """Store a note, and delete the topic's others except for the one with the key `also_keep`."""
        write_atomically(self._path(topic, key), safetensors.numpy.save(arrays))
        for path in set(self.folder.glob(f"{topic}-*.note")) - {self._path(topic, key), self._path(topic, also_keep)}:
            path.unlink()

    def clear(self) -> None:
        """Delete all notes, at the end of a run."""
        for path in self.folder.glob("*.note"):
            path.unlink()

    def learnt(self) -> set[str]:
        """Return the keys of the examples that this farm had when a run last finished."""
        return set(self._learnt.read_text().split()) if self._learnt.exists() else set()

    def keep_learnt(self, keys: Sequence[str]) -> None:
        """Store the keys that `learnt` will return."""
        write_atomically(self._learnt, "\n".join(keys).encode())

    def secret_uniforms(self, purpose: str, count: int) -> np.ndarray:
        """Draw numbers in [0, 1) that only this farm can know. Within a run, the same purpose gives the same ones."""
        if not (path := self.folder / "secret.note").exists():
            write_atomically(path, secrets.token_bytes(KEY_BYTES), secret=True)
        return np.frombuffer(keystream(derive_key(path.read_bytes(), purpose), 4 * count), "<u4") / 2**32

    def _path(self, topic: str, key: str) -> Path:
        return self.folder / f"{topic}-{key}.v{FORMAT_VERSION}.note"
