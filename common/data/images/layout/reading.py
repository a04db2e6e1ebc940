"""Listing a folder's files, each labelled by the folders that it lies in."""

import os
from collections.abc import Mapping
from pathlib import Path

from ....class_names import Layout, class_key
from ....errors import UserError
from ....io.console import counted
from ..folder import files_by_folder, is_paperwork
from ..listing import ListedFile, Listing
from ..manifest import manifest_near
from ..vocabulary import SplitName, names_a_condition, names_a_store, split_named
from .classes import classes_of
from .levels import FolderChain, without_copy_marks, without_repeats

ADVICE = "Put each photo in a folder named for its disease."


def list_folder(folder: Path, layout: Layout | None) -> Listing:
    """List a folder's files, each labelled by the folders that it lies in.

    Args:
        folder: Holds the class folders, perhaps within wrappers or `train`, `val` and `test`.
        layout: What the folders above a photo name. If None, it is inferred from their names.

    Raises:
        UserError: There are no class folders, or they can be read in more than one way.
    """
    contents = dict(files_by_folder(folder))
    paths = [path for files in contents.values() for path in files]
    # A wrapper's README, or a folder of notes, must not decide the layout.
    written = {
        parent: _folder_names(parent.relative_to(folder))
        for parent, files in contents.items()
        if not all(map(is_paperwork, files))
    }
    names = _mapped(written, without_copy_marks(written.values()))
    chains = {parent: tuple(name for name in chain if not split_named(name)) for parent, chain in names.items()}
    single = _mapped(chains, without_repeats(chains.values()))
    try:
        classes, notes = classes_of(folder, set(single.values()), layout)
    except UserError as error:
        raise UserError(f"{error}{_suggestion(manifest_near(folder, paths, beside=True))}") from None
    labels = {parent: classes[chain] for parent, chain in single.items() if classes[chain]}
    if not labels or (not layout and all(map(names_a_store, set(labels.values())))):
        holding = f"has {counted(len(paths), 'file')} but no class folders with photos" if paths else "has no photos"
        raise UserError(f"{folder} {holding}. {ADVICE}{_suggestion(manifest_near(folder, paths, beside=True))}")
    splits: dict[Path, SplitName] = {parent: _split_of(names[parent]) for parent in labels}
    files = [ListedFile(path, labels[parent], split=splits[parent]) for parent in labels for path in contents[parent]]
    if not layout:
        _refuse_if_labelled_otherwise(folder, paths, labels)
    if copies := [parent for parent in labels if names[parent] != written[parent]]:
        notes.append(f"Taking {copies[0]} for part of a copy, with the same classes as the original.")
    if loose := [path for parent in contents if parent not in labels for path in contents[parent]]:
        notes.append(f"Skipping {counted(len(loose), 'file')} outside the class folders, such as {loose[0]}.")
    return Listing(folder, files, notes)


def _refuse_if_labelled_otherwise(folder: Path, paths: list[Path], labels: Mapping[Path, str]) -> None:
    """Refuse folders that name no disease, such as a tool's `upload/1`, if a manifest sorts their photos otherwise."""
    classes = set(labels.values())
    if any(map(names_a_condition, classes)) or not (manifest := manifest_near(folder, paths, beside=len(classes) == 1)):
        return
    by_folder = {parent.resolve(): label for parent, label in labels.items()}
    listed = {(file.path.parent, class_key(file.label)) for file in manifest.files}
    pairs = {(by_folder[real], label) for parent, label in listed if (real := parent.resolve()) in by_folder}
    if any(len(set(side)) < len(pairs) for side in zip(*pairs, strict=True)):
        raise UserError(
            f"The folders in {folder}, such as '{min(classes)}', do not seem to be classes.{_suggestion(manifest)} "
            "If they are, say what they name with --layout."
        )


def _suggestion(manifest: Listing | None) -> str:
    if not manifest:
        return ""
    return f" {manifest.source} has labels for {counted(len(manifest.files), 'photo')} here: give that file instead."


def _mapped(chains: Mapping[Path, FolderChain], changes: Mapping[FolderChain, FolderChain]) -> dict[Path, FolderChain]:
    return {parent: changes[chain] for parent, chain in chains.items()}


def _split_of(names: FolderChain) -> SplitName:
    """Return the split that the outermost such folder names, or else `train`."""
    for name in names:
        if split := split_named(name):
            return split
    return "train"


def _folder_names(folder: Path) -> FolderChain:
    """Return a path's folder names with undecodable bytes escaped, since a class's name must be valid Unicode."""
    return tuple(os.fsencode(name).decode(errors="backslashreplace") for name in folder.parts)
