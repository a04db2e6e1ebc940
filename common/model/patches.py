"""A model's history as a chain of patches, so that a farm is sent only what it lacks.

A version is the hash of a patch, which names its parent. The first patch holds the pretrained backbone alone, so it is
the same from run to run. Server and farms apply the same patches, and so hold the same model to the last bit.
"""

import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from cachetools import LRUCache
from pydantic import BaseModel, StringConstraints

from ..arrays import Arrays, add_prefix, require_shapes
from ..errors import BadMessageError
from ..io.disk import remove_file
from ..io.files import write_atomically
from ..io.hashing import full_hash
from ..protocol.compression import pack, unpack
from .card import ModelCard
from .model import CONTROL, Model

Version = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]

MAX_MODEL_BYTES = 256 * 2**20
MODELS_IN_MEMORY = 3
ADDED = "+"


class LostPatchError(Exception):
    """A patch's file is gone, or does not match the hash that names it."""

    def __init__(self, file: Path) -> None:
        super().__init__(f"{file} is missing or damaged")
        self.version = file.name


class _Header(BaseModel):
    parent: Version | None
    card: ModelCard | None


def make_patch(parent: str | None, card: ModelCard | None, *, replace: Arrays, add: Arrays | None = None) -> bytes:
    """Encode a change to a model.

    Args:
        parent: The version that is changed, or None to start a chain.
        card: The changed model's card, or None for a bare backbone.
        replace: Arrays that take the place of the parent's. An empty one removes its name.
        add: Arrays that are added to the parent's.
    """
    header = _Header(parent=parent, card=card).model_dump_json().encode()
    return header + b"\n" + pack(replace | add_prefix(ADDED, add or {}))


class PatchStore:
    """A folder of patches, from which any version of a model is rebuilt.

    Every read is checked, and raises `LostPatchError` if it fails. Adding that patch again mends it.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._models = LRUCache[str, Model](MODELS_IN_MEMORY)
        self._headers: dict[str, _Header] = {}
        self._lock = threading.Lock()

    def add(self, patch: bytes) -> str:
        """Store a patch, and return its version."""
        header = _header_of(patch)
        version = full_hash(patch)
        write_atomically(self._folder / version, patch)
        self._headers[version] = header
        return version

    def patch(self, version: str) -> bytes:
        """Return the patch that made this version."""
        with suppress(FileNotFoundError):
            if full_hash(patch := (self._folder / version).read_bytes()) == version:
                return patch
        self._headers.pop(version, None)
        raise LostPatchError(self._folder / version)

    def first_missing(self, version: str | None) -> str | None:
        """Return the newest patch that `version` needs and that is not here, if any."""
        try:
            while version and version not in self._models:
                version = self._header(version).parent
        except LostPatchError as error:
            return error.version
        return None

    def model(self, version: str) -> Model:
        """Return the model at this version. All its patches must be here."""
        with self._lock:
            if version not in self._models:
                self._models[version] = self._rebuild(version)
            return self._models[version]

    def ancestry(self, version: str | None) -> list[str]:
        """List `version` and all that it descends from, newest first."""
        chain: list[str] = []
        while version:
            chain.append(version)
            version = self._header(version).parent
        return chain

    def forget_older_than(self, seconds: float) -> None:
        """Delete patches of that age, except for pretrained backbones."""
        for file in self._folder.glob("[0-9a-f]*"):
            try:
                is_needless = file.stat().st_mtime < time.time() - seconds and self._header(file.name).parent
            except LostPatchError, FileNotFoundError:
                is_needless = True
            if is_needless:
                self._headers.pop(file.name, None)
                remove_file(file)

    def _header(self, version: str) -> _Header:
        if (header := self._headers.get(version)) is None:
            header = self._headers[version] = _header_of(self.patch(version))
        return header

    def _rebuild(self, version: str) -> Model:
        """Apply the patches that lead to `version`, from its nearest ancestor in memory."""
        card = self._header(version).card
        if card is None:
            raise BadMessageError("the model has no classes")
        chain: list[str] = []
        base: str | None = version
        while base and base not in self._models:
            chain.append(base)
            base = self._header(base).parent
        weights = dict(self._models[base].weights) if base else {}
        for link in reversed(chain):
            for name, values in unpack(self.patch(link).partition(b"\n")[2], MAX_MODEL_BYTES).items():
                if name.startswith(ADDED):
                    name = name.removeprefix(ADDED)
                    # A strategy's own arrays start at zero, and so need not be there yet.
                    if name in weights or not name.startswith(CONTROL):
                        require_shapes({name: weights[name]} if name in weights else {}, {name: values.shape})
                        values = weights[name] + values
                weights[name] = values
        return Model(card, {name: values for name, values in weights.items() if values.size})


def _header_of(patch: bytes) -> _Header:
    return _Header.model_validate_json(patch[: patch.find(b"\n")])
