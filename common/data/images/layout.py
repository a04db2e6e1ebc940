"""Reading classes from the folders that photos lie in."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from ...class_names import Layout
from ...errors import UserError
from ...io.console import counted
from ..tables.cells import is_table
from .folder import files_under
from .listing import ListedFile, Listing
from .vocabulary import SplitName, names_a_batch, names_a_collection, names_a_condition, names_a_crop, split_named

ADVICE = "Put each photo in a folder named for its disease."
NOT_PHOTOS = {".json", ".md", ".pdf", ".xml", ".yaml", ".zip"}

FolderChain = tuple[str, ...]
"""The names of the folders above a file, outermost first, without `train`, `val` and `test`."""


def list_folder(folder: Path, layout: Layout | None) -> Listing:
    """List a folder's files, each labelled by the folders that it lies in.

    Args:
        folder: Holds the class folders, perhaps within wrappers or `train`, `val` and `test`.
        layout: What the folders above a photo name. If None, it is inferred from their names.

    Raises:
        UserError: There are no class folders, or they can be read in more than one way.
    """
    paths = list(files_under(folder))
    names_above = {parent: _folder_names(parent.relative_to(folder)) for parent in {path.parent for path in paths}}
    chains = {parent: tuple(name for name in names if not split_named(name)) for parent, names in names_above.items()}
    splits: dict[Path, SplitName] = {parent: _split_of(names) for parent, names in names_above.items()}
    # A wrapper's README, or a folder of notes, must not decide the layout.
    photo_chains = {chains[path.parent] for path in paths if not _is_paperwork(path)}
    if not any(photo_chains):
        raise UserError(_no_classes_message(folder, paths))

    wrappers, layout, notes = _resolve_layout(folder, photo_chains, layout)
    inner = {parent: chain[len(wrappers) :] for parent, chain in chains.items() if chain[: len(wrappers)] == wrappers}
    labels = {parent: _label(chain, layout) for parent, chain in inner.items()}
    files = [
        ListedFile(path, labels[path.parent], split=splits[path.parent]) for path in paths if labels.get(path.parent)
    ]
    if loose := [path for path in paths if not labels.get(path.parent)]:
        notes.append(f"Skipping {counted(len(loose), 'file')} outside the class folders, such as {loose[0]}.")
    return Listing(folder, files, notes)


def _resolve_layout(
    folder: Path, chains: set[FolderChain], layout: Layout | None
) -> tuple[FolderChain, Layout, list[str]]:
    """Return the folders that merely wrap the others, the layout within them, and notes for the user."""
    wrappers: FolderChain = ()
    while len(tops := _names_at(chains, 0)) == 1 and _is_wrapper(tops[0], chains, layout):
        wrappers = (*wrappers, tops[0])
        chains = {chain[1:] for chain in chains}
    if layout:
        return wrappers, layout, []
    layout = _evident_layout(folder, chains)
    if layout == "crop/disease" and len(tops) == 1:
        return wrappers, layout, [f"Taking {tops[0]} for a crop. To leave it out of the names, give --layout disease."]
    if layout == "disease" and wrappers and not names_a_collection(wrappers[-1]):
        note = f"Taking {wrappers[-1]} for a mere wrapper. If it is a crop, give --layout crop/disease."
        if not _any_condition(tops):
            note += " If it is a disease, give --layout disease."
        return wrappers, layout, [note]
    return wrappers, layout, []


def _is_wrapper(top: str, chains: Collection[FolderChain], layout: Layout | None) -> bool:
    """Return whether `top`, the only folder at its depth, is no part of the layout."""
    below = _names_at(chains, 1)
    further = _names_at(chains, 2)
    if not below or (names_a_condition(top) and not _any_condition([*below, *further])):
        return False
    if layout in ("crop/disease", "batch/disease"):
        return bool(further) and not _any_condition(below)
    if layout == "disease":
        return bool(further) or _any_condition(below) or names_a_crop(top) or names_a_collection(top)
    if names_a_crop(top):
        return any(map(names_a_crop, below))
    return bool(further) or _any_condition(below) or not all(map(names_a_batch, below))


def _evident_layout(folder: Path, chains: Collection[FolderChain]) -> Layout:
    """Infer the layout from the folders' names, and refuse where they leave it open."""
    tops = _names_at(chains, 0)
    below = _names_at(chains, 1)
    nested = _names_at([chain for chain in chains if len(chain) > 1], 0)
    if not nested or all(map(names_a_collection, below)):
        return "disease"
    in_batches = all(map(names_a_batch, below))
    for_crops = any(map(names_a_crop, nested)) or (_any_condition(below) and not _any_condition(nested))
    if for_crops and not _any_condition(nested):
        # `north field/rust` has the shape of `maize/rust`, but must not part one disease into many.
        if not any(map(names_a_batch, nested)) and not in_batches:
            return "crop/disease"
    elif not for_crops and (_any_condition(tops) or len(nested) < len(tops) or in_batches):
        return "disease"
    example = min(chain for chain in chains if len(chain) > 1)
    raise UserError(
        f"{folder} can be read in more than one way. For the class '{example[0]}', give --layout disease; "
        f"for '{example[0]}/{example[1]}', --layout crop/disease; for '{example[1]}', --layout batch/disease."
    )


def _split_of(names: FolderChain) -> SplitName:
    """Return the split that the outermost such folder names, or else `train`."""
    for name in names:
        if split := split_named(name):
            return split
    return "train"


def _label(chain: FolderChain, layout: Layout) -> str:
    return "/".join({"disease": chain[:1], "crop/disease": chain[:2], "batch/disease": chain[1:2]}[layout])


def _names_at(chains: Iterable[FolderChain], depth: int) -> list[str]:
    """Return the distinct folder names at one depth, sorted."""
    return sorted({chain[depth] for chain in chains if len(chain) > depth})


def _any_condition(names: Iterable[str]) -> bool:
    return any(map(names_a_condition, names))


def _is_paperwork(path: Path) -> bool:
    return is_table(path) or path.suffix.lower() in NOT_PHOTOS


def _no_classes_message(folder: Path, paths: list[Path]) -> str:
    """Return the error message for a folder that has no class folders."""
    holding = f"has {counted(len(paths), 'file')} but no class folders with photos" if paths else "has no photos"
    tables = [f" If {path} lists their labels, give that file instead." for path in paths if is_table(path)]
    return f"{folder} {holding}. {ADVICE}{''.join(tables[:1])}"


def _folder_names(folder: Path) -> FolderChain:
    """Return a path's folder names with undecodable bytes escaped, since a class's name must be valid Unicode."""
    return tuple(os.fsencode(name).decode(errors="backslashreplace") for name in folder.parts)
