"""Labelled files, from a folder or a manifest, before any is opened."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from ...io.console import counted
from .vocabulary import SplitName


@dataclass(frozen=True, slots=True)
class ListedFile:
    """A file and its label, as the source gives them."""

    path: Path
    label: str
    group: str = ""
    """Names what the photo is one of several of, such as a plant. A group's photos are held out together."""
    farm: str = ""
    """The virtual farm that `--by` puts it in."""
    split: SplitName = "train"


@dataclass(frozen=True)
class Listing:
    """All the labelled files of one folder or manifest."""

    source: Path
    files: list[ListedFile]
    notes: list[str]
    """Messages that tell the user how the source was read."""

    def has(self, split: SplitName) -> bool:
        """Return whether any file is in this split."""
        return any(file.split == split for file in self.files)

    def for_learning(self) -> Self:
        """Return the listing without its test split, unless that is all that was given."""
        files = [file for file in self.files if file.split != "test"]
        if not files or not self.has("test"):
            return self
        note = f"Not learning from the {counted(len(self.files) - len(files), 'file')} in the test set."
        return replace(self, files=files, notes=[*self.notes, note])

    def for_testing(self) -> Self:
        """Return the listing's test split alone, or failing that its validation split, or else all of it."""
        split = "test" if self.has("test") else "val" if self.has("val") else "train"
        files = [file for file in self.files if file.split == split]
        if len(files) == len(self.files):
            return self
        return replace(self, files=files, notes=[*self.notes, f"Scoring on the {split} set alone."])
