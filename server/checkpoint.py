"""The run folder, and the state from which an interrupted run goes on."""

import shutil
from pathlib import Path

import safetensors.numpy
from safetensors import SafetensorError, safe_open

from ..common.errors import UserError, reason
from ..common.io.files import require_known_format, write_atomically
from ..common.model.file import MODEL_FILE
from ..common.model.patches import PatchStore
from .state import RunState

FORMAT_VERSION = 1
SUMMARY_FILE = "summary.json"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.patches = PatchStore(path / "state" / "models")
        self.sums = path / "state" / "sums"
        self.virtual_farms = path / "state" / "farms"
        self.cohorts = path / "state" / "cohorts.json"
        self._checkpoint = path / "state" / "checkpoint.safetensors"

    def save(self, state: RunState) -> None:
        metadata = {"format_version": str(FORMAT_VERSION), "state": state.model_dump_json()}
        write_atomically(self._checkpoint, safetensors.numpy.save(state.carry, metadata))
        shutil.rmtree(self.sums, ignore_errors=True)

    def load(self) -> RunState | None:
        if not self._checkpoint.exists():
            return None
        try:
            with safe_open(self._checkpoint, "numpy") as file:
                metadata = file.metadata()
            require_known_format(self._checkpoint, int(metadata["format_version"]), FORMAT_VERSION)
            state = RunState.model_validate_json(metadata["state"])
            state.carry = safetensors.numpy.load(self._checkpoint.read_bytes())
        except (SafetensorError, ValueError, KeyError, TypeError) as error:
            problem = f"{self._checkpoint} is damaged ({reason(error)})"
            raise UserError(f"{problem}. Restore it from a backup, or start again with another --out.") from None
        return state

    def has_results(self) -> bool:
        return any((self.path / name).exists() for name in (MODEL_FILE, SUMMARY_FILE))

    def drop_patches(self) -> None:
        shutil.rmtree(self.path / "state" / "models", ignore_errors=True)
