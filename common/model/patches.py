"""A model's history as a chain of patches, so that a farm is sent only what it lacks.

A version is the hash of a patch, which names its parent. The first patch holds the pretrained backbone alone, so it is
the same from run to run. Server and farms apply the same patches, and so hold the same model to the last bit.
"""

import threading
import time
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, StringConstraints

from ..arrays import Arrays, require_shapes
from ..errors import BadMessageError
from ..io.files import write_atomically
from ..io.hashing import full_hash
from ..protocol.compression import pack, unpack
from .card import ModelCard
from .model import CONTROL, Model

Version = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]

MAX_MODEL_BYTES = 256 * 2**20
MODELS_IN_MEMORY = 3
ADDED = "+"


class _Header(BaseModel):
    parent: Version | None
    card: ModelCard | None


def make_patch(parent: str | None, card: ModelCard | None, *, replace: Arrays, add: Arrays | None = None) -> bytes:
    """Replacing an array with an empty one removes it."""
    header = _Header(parent=parent, card=card).model_dump_json().encode()
    return header + b"\n" + pack(replace | {ADDED + name: change for name, change in (add or {}).items()})


class PatchStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._recent: dict[str, Model] = {}
        self._hashed: dict[str, bytes] = {}
        self._lock = threading.Lock()

    def add(self, patch: bytes) -> str:
        _Header.model_validate_json(patch.partition(b"\n")[0])
        version = full_hash(patch)
        write_atomically(self._folder / version, patch)
        return version

    def patch(self, version: str) -> bytes:
        return (self._folder / version).read_bytes()

    def version_of(self, patch: bytes) -> str:
        """Virtual farms are handed the same few patches in turn, and comparing is quicker than hashing."""
        version = next((version for version, known in self._hashed.items() if known == patch), None) or full_hash(patch)
        self._hashed = dict([*self._hashed.items(), (version, patch)][-MODELS_IN_MEMORY - 1 :])
        return version

    def first_missing(self, version: str | None) -> str | None:
        """The newest patch that `version` needs and that is not here."""
        while version and version not in self._recent:
            if not (self._folder / version).exists():
                return version
            version = self._header(version).parent
        return None

    def model(self, version: str) -> Model:
        with self._lock:
            model = self._recent.pop(version, None) or self._rebuild(version)
            self._recent = dict([*self._recent.items(), (version, model)][-MODELS_IN_MEMORY:])
            return model

    def ancestry(self, version: str | None) -> list[str]:
        """Newest first, starting with `version`."""
        chain: list[str] = []
        while version:
            chain.append(version)
            version = self._header(version).parent
        return chain

    def forget_older_than(self, seconds: float) -> None:
        """Pretrained backbones stay."""
        for file in self._folder.glob("[0-9a-f]*"):
            if file.stat().st_mtime < time.time() - seconds and self._header(file.name).parent:
                file.unlink(missing_ok=True)

    def _header(self, version: str) -> _Header:
        with (self._folder / version).open("rb") as file:
            return _Header.model_validate_json(file.readline())

    def _rebuild(self, version: str) -> Model:
        card = self._header(version).card
        if card is None:
            raise BadMessageError("the model has no classes")
        chain: list[str] = []
        base: str | None = version
        while base and base not in self._recent:
            chain.append(base)
            base = self._header(base).parent
        weights = dict(self._recent[base].weights) if base else {}
        for link in reversed(chain):
            for name, values in unpack(self.patch(link).partition(b"\n")[2], MAX_MODEL_BYTES).items():
                if name.startswith(ADDED):
                    name = name.removeprefix(ADDED)
                    if name in weights or not name.startswith(CONTROL):
                        require_shapes({name: weights[name]} if name in weights else {}, {name: values.shape})
                        values = weights[name] + values
                weights[name] = values
        return Model(card, {name: values for name, values in weights.items() if values.size})
