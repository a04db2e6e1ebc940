"""Small, versioned JSON files that only their owner may read."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from ..errors import UserError, reason
from .files import private_folder, require_known_format, write_atomically


class PrivateFile(BaseModel):
    """The base of the records that are stored as JSON which only their owner may read."""

    model_config = ConfigDict(hide_input_in_errors=True)  # A traceback is logged, and must not show a secret.

    format_version: int = 1

    def save(self, path: Path) -> None:
        """Write this record to `path`, atomically."""
        private_folder(path.parent)
        write_atomically(path, self.model_dump_json(indent=1).encode(), secret=True)


def load_private_file[PrivateFileT: PrivateFile](kind: type[PrivateFileT], path: Path) -> PrivateFileT:
    """Read a record of the class `kind`, or raise a UserError if its file is damaged or too new."""
    content = path.read_bytes()
    try:
        found = PrivateFile.model_validate_json(content).format_version
        require_known_format(path, found, kind.model_fields["format_version"].default)
        return kind.model_validate_json(content)
    except ValidationError as error:
        raise UserError(f"{path} is damaged ({reason(error)}). Restore it from a backup, or remove it.") from None
