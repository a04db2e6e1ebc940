"""A run's folder, and the checkpoint in it."""

import json
import logging
import shutil
from pathlib import Path

from ..common.errors import UserError, reason
from ..common.io.files import make_private, private_folder, require_known_format, write_atomically
from ..common.io.tensor_file import decode_tensors, encode_tensors
from ..common.model.file import MODEL_FILE
from ..common.model.patches import PatchStore
from .migrations import MIGRATIONS
from .state import IF_DAMAGED, RunState

FORMAT_VERSION = 2
SUMMARY_FILE = "summary.json"

log = logging.getLogger(__name__)


class RunFolder:
    """The files of one run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._state = path / "state"
        self.patches = PatchStore(self._state / "models")
        self.sums = self._state / "sums"
        """The totals since the last checkpoint, from which a restarted server retraces a solve."""
        self.virtual_farms = self._state / "farms"
        self._checkpoint = self._state / "checkpoint.safetensors"

    def protect(self, state: RunState) -> None:
        """Close `state/` to all but its owner, and delete any saved sums that a crash left to a finished run."""
        if state.finished:
            self._drop_sums()
        for path in (private_folder(self._state), *self._state.rglob("*")):
            make_private(path)

    def save(self, state: RunState) -> None:
        """Write a checkpoint, and delete the saved sums that it makes needless."""
        text, arrays = state.snapshot()
        metadata = {"format_version": str(FORMAT_VERSION), "state": text}
        write_atomically(self._checkpoint, encode_tensors(arrays, metadata), secret=True)
        self._drop_sums()
        log.debug("Saved a checkpoint at: %s.", state.activity)

    def load(self) -> RunState | None:
        """Read the checkpoint, of this or any earlier release, if there is one. Raises `UserError` if it is damaged."""
        if not self._checkpoint.exists():
            return None
        try:
            arrays, metadata = decode_tensors(self._checkpoint.read_bytes())
            version = int(metadata["format_version"])
            require_known_format(self._checkpoint, version, FORMAT_VERSION)
            fields = json.loads(metadata["state"])
            for old in range(version, FORMAT_VERSION):
                fields, arrays = MIGRATIONS[old](fields, arrays)
            return RunState.model_validate(fields | {"stage_arrays": arrays})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{self._checkpoint} is damaged ({reason(error)}). {IF_DAMAGED}") from None

    def has_results(self) -> bool:
        """Tell whether the folder holds a finished model or its summary."""
        return any((self.path / name).exists() for name in (MODEL_FILE, SUMMARY_FILE))

    def drop_patches(self) -> None:
        """Delete the model's history, once no farm needs it."""
        shutil.rmtree(self._state / "models", ignore_errors=True)

    def _drop_sums(self) -> None:
        shutil.rmtree(self.sums, ignore_errors=True)
