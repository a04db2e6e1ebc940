"""Labelled files, from a folder or a manifest, before any is opened."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from ...io.console import counted
from .vocabulary import Part


@dataclass(frozen=True, slots=True)
class Listed:
    path: Path
    label: str
    group: str = ""
    """Such as a plant, whose photos are held out together."""
    farm: str = ""
    """The virtual farm that `--by` puts it in."""
    part: Part = "train"


@dataclass(frozen=True)
class Listing:
    source: Path
    files: list[Listed]
    notes: list[str]
    """What the user should know of how the source was read."""

    def has(self, part: Part) -> bool:
        return any(file.part == part for file in self.files)

    def for_learning(self) -> Self:
        """A test set is never learnt from, unless it is all that was given."""
        files = [file for file in self.files if file.part != "test"]
        if not files or not self.has("test"):
            return self
        note = f"Not learning from the {counted(len(self.files) - len(files), 'file')} in the test set."
        return replace(self, files=files, notes=[*self.notes, note])

    def for_testing(self) -> Self:
        part = "test" if self.has("test") else "val" if self.has("val") else "train"
        files = [file for file in self.files if file.part == part]
        if len(files) == len(self.files):
            return self
        return replace(self, files=files, notes=[*self.notes, f"Scoring on the {part} set alone."])
