"""Small, versioned JSON files that only their owner may read."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from ..errors import UserError, reason
from .files import private_folder, require_known_format, write_atomically


class PrivateFile(BaseModel):
    """A small file that only its owner may read."""

    format_version: int = 1

    def save(self, path: Path) -> None:
        private_folder(path.parent)
        write_atomically(path, self.model_dump_json(indent=1).encode(), secret=True)


Kept = TypeVar("Kept", bound=PrivateFile)


def load_private_file(kind: type[Kept], path: Path) -> Kept:
    content = path.read_bytes()
    try:
        require_known_format(path, PrivateFile.model_validate_json(content).format_version, 1)
        return kind.model_validate_json(content)
    except ValidationError as error:
        raise UserError(f"{path} is damaged ({reason(error)}). Restore it from a backup, or remove it.") from None
