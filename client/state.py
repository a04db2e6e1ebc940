"""What a farm must remember between requests, kept on disk so that a power cut loses nothing."""

from collections.abc import Sequence
from pathlib import Path

from safetensors import safe_open

from ..common.arrays import Arrays
from ..common.errors import DamagedError
from ..common.io.console import say
from ..common.io.disk import remove_file
from ..common.io.files import write_atomically
from ..common.io.tensor_file import decode_tensors, encode_tensors

FORMAT_VERSION = 1


class ClientState:
    """A farm's folder of notes. A note is a file of named arrays, under a topic and a key, and lasts for one run."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._learnt = folder / f"learnt.v{FORMAT_VERSION}.txt"
        self._checked: dict[Path, int] = {}
        """The notes that are known to be whole, each with the time of its last change."""

    def has(self, topic: str, key: str) -> bool:
        """Tell whether this note exists. A damaged one is deleted, so that it is made again."""
        path = self._path(topic, key)
        try:
            if self._checked.get(path) != (written := path.stat().st_mtime_ns):
                decode_tensors(path.read_bytes())
                self._checked[path] = written
        except FileNotFoundError:
            return False
        except DamagedError as error:
            say(f"{path} is damaged ({error}), so the farm goes on without it.")
            remove_file(path)
            return False
        return True

    def read(self, topic: str, key: str, prefix: str) -> Arrays:
        """Return a note's arrays whose names start with `prefix`, without it. A missing note has none."""
        if not self.has(topic, key):
            return {}
        with safe_open(self._path(topic, key), "numpy") as note:
            names = [name for name in note.offset_keys() if name.startswith(prefix)]
            return {name.removeprefix(prefix): note.get_tensor(name) for name in names}

    def write(self, topic: str, key: str, arrays: Arrays, *, also_keep: str = "") -> None:
        """Store a note, and delete the topic's others except for the one with the key `also_keep`."""
        write_atomically(note := self._path(topic, key), encode_tensors(arrays))
        self._checked[note] = note.stat().st_mtime_ns
        for path in set(self.folder.glob(f"{topic}-*.note")) - {note, self._path(topic, also_keep)}:
            remove_file(path)

    def clear(self) -> None:
        """Delete all notes, at the end of a run."""
        for path in self.folder.glob("*.note"):
            remove_file(path)

    @property
    def has_finished_a_run(self) -> bool:
        """Whether the farm has ever been handed a model."""
        return self._learnt.exists()

    def learnt(self) -> set[str]:
        """Return the keys of the examples that this farm had when a run last finished."""
        return set(self._learnt.read_text("ascii", "replace").split()) if self.has_finished_a_run else set()

    def keep_learnt(self, keys: Sequence[str]) -> None:
        """Store the keys that `learnt` will return."""
        write_atomically(self._learnt, "\n".join(keys).encode())

    def _path(self, topic: str, key: str) -> Path:
        return self.folder / f"{topic}-{key}.v{FORMAT_VERSION}.note"
