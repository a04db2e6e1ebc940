"""Finding the files that a manifest names."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PureWindowsPath
from unicodedata import normalize
from urllib.parse import parse_qsl, unquote

from ....class_names import class_key
from ....errors import UserError
from ..folder import files_under, is_paperwork
from ..vocabulary import split_named

_ADDRESS = re.compile(r"\w{2,}://|/data/")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


class FileFinder:
    """Finds the files that a manifest names.

    It may give a bare name, another machine's path, a tool's web address, another letter case or no extension.
    """

    def __init__(self, manifest: Path) -> None:
        self._manifest = manifest
        self._folder = manifest.parent

    def find(self, written: str, hints: Sequence[str], row: str) -> Path:
        """Return the file that a cell means. One that is not there is returned as written, for `examine` to report.

        Args:
            written: The cell.
            hints: The row's label and its other cells. Among files of one name, that in a folder so named is meant.
            row: The row's name, for the error when several files fit.
        """
        stated = self._folder / written.replace("\\", "/")
        if os.path.isfile(stated):  # noqa: PTH113 - Path.is_file raises for an address too long to be a name.
            return stated
        candidates = self.candidates(written)
        for hint in filter(None, hints if len(candidates) > 1 else ()):
            candidates = [path for path in candidates if class_key(path.parent.name) == class_key(hint)] or candidates
            if len(candidates) == 1:
                break
        # Kaggle's `train.csv` is about `train_images`, though `test_images` reuses the names.
        if len(candidates) > 1 and (split := split_named(self._manifest.stem)):
            candidates = [path for path in candidates if split_named(path.parent.name) == split] or candidates
        if len(candidates) > 1:
            raise UserError(
                f"'{written}' in row {row} of {self._manifest} may be {candidates[0]} or {candidates[1]}. "
                "Give its folder too."
            )
        return candidates[0] if candidates else stated

    def candidates(self, written: str) -> list[Path]:
        """Return the files below the manifest's folder that fit a cell best."""
        path = PureWindowsPath(_path_in(written) if _ADDRESS.match(written) else written)
        parts = [_folded(part) for part in path.parts]
        name = parts[-1] if parts else ""
        # Label Studio puts a prefix on what is uploaded, and KoboToolbox puts underscores for spaces.
        spellings = (name, _UPLOAD_PREFIX.sub("", name), name.replace(" ", "_"))
        files = next(filter(None, map(self._by_name.get, spellings)), [])
        agreement = {file: _shared_folders(parts, file) for file in files}
        # Phones reuse names, so a file in another folder than the stated one is another photo.
        least = max([*agreement.values(), int(len(parts) > 1 and not path.root)])
        return [file for file, shared in agreement.items() if shared == least]

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        """The files below the manifest's folder, by their case-folded names with and without the extension."""
        paths = defaultdict(list)
        for path in files_under(self._folder):
            if not is_paperwork(path):
                for name in {path.name, path.stem}:
                    paths[_folded(name)].append(path)
        return paths


def _path_in(address: str) -> str:
    """Return the file's path in a tool's address. Some give it as a parameter, as in `?d=photos/a.jpg`."""
    location, _, query = address.partition("?")
    parameters = dict(parse_qsl(query))
    path = parameters.get("d") or parameters.get("media_file") or unquote(location.split("://")[-1])
    return f"/{path.lstrip('/')}"


def _shared_folders(parts: list[str], path: Path) -> int:
    """Count the folders, from the file upwards, that have the same names in both paths."""
    pairs = zip(reversed(parts[:-1]), reversed(path.absolute().parts[:-1]), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == _folded(pair[1]), pairs)))


def _folded(name: str) -> str:
    return normalize("NFC", name).casefold()
