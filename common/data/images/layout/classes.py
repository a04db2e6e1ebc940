"""Giving each chain of folders its class, by a layout that is stated or that the folders' names make evident."""

from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path
from typing import get_args

from ....class_names import Layout, distinct_classes
from ....errors import UserError
from ....io.console import counted
from ..vocabulary import (
    crop_named,
    names_a_batch,
    names_a_collection,
    names_a_condition,
    names_a_crop,
    names_a_rendering,
)
from .levels import FolderChain, FolderTree, without_renderings


def classes_of(
    folder: Path, chains: Collection[FolderChain], layout: Layout | None
) -> tuple[dict[FolderChain, str], list[str]]:
    """Return each chain's class, which is "" if it has none, and notes for the user.

    Raises:
        UserError: No layout is given, and the chains can be read in more than one way.
    """
    inner = {chain: chain for chain in chains} if "batch" in (layout or "") else without_renderings(chains)
    notes = []
    dropped = {name for chain, kept in inner.items() if chain != kept for name in chain if name not in kept}
    if len(renderings := sorted(filter(names_a_rendering, dropped))) > 1:
        notes.append(
            f"Taking {', '.join(renderings)} for versions of the same photos, and no part of the classes. "
            "To learn from one version alone, give its folder."
        )
    wrappers = []
    while len(tops := _names_at(inner.values(), 0)) == 1 and _is_wrapper(tops[0], inner.values(), layout):
        wrappers.append(tops[0])
        inner = {chain: kept[1:] for chain, kept in inner.items()}
    if not layout:
        if not (layout := _evident_layout(inner.values())):
            raise UserError(f"{folder} can be read in more than one way. {_choices(folder, chains)}")
        notes += _layout_notes(layout, wrappers, tops)
    labels = _labels(set(inner.values()), layout)
    return {chain: labels[kept] for chain, kept in inner.items()}, notes


def _is_wrapper(top: str, chains: Collection[FolderChain], layout: Layout | None) -> bool:
    """Return whether `top`, the only folder at its depth, is no part of the layout."""
    below = _names_at(chains, 1)
    further = _names_at(chains, 2)
    if not below or (names_a_condition(top) and not _any_condition([*below, *further])):
        return False
    if layout == "disease":
        return bool(further) or _any_condition(below) or names_a_crop(top) or names_a_collection(top)
    if layout:
        keeps_crop = layout.startswith("crop") and names_a_crop(top) and not any(map(names_a_crop, below))
        return bool(_names_at(chains, layout.count("/") + 1)) and not _any_condition(below) and not keeps_crop
    if names_a_crop(top):
        return any(map(names_a_crop, below))
    return bool(further) or _any_condition(below) or not all(map(names_a_batch, below))


def _evident_layout(chains: Collection[FolderChain]) -> Layout | None:
    """Infer the layout from the folders' names, or return None where they leave it open."""
    tops = _names_at(chains, 0)
    below = _names_at(chains, 1)
    nested = _names_at([chain for chain in chains if len(chain) > 1], 0)
    if not nested:
        return "disease"
    tree = FolderTree(chains)
    # Diseases that lie deeper than the classes would be merged into one.
    buried = {
        chain[:depth]
        for chain in chains
        for depth in (1, 2)
        if _any_condition(chain[depth:]) and not _any_condition(chain[:depth])
    }
    if not buried and all(names_a_collection(name) or names_a_rendering(name) for name in below):
        return "disease"
    in_batches = all(map(names_a_batch, below))
    if not any(map(names_a_crop, nested)) and not buried:
        # `healthy` beside `rust survey/healthy` is a class that comes again further down.
        comes_again = any((tree.descendants((top,)) - {top}) & set(tops) for top in nested)
        holds_classes = any(len(list(filter(names_a_condition, tree.children((top,))))) > 1 for top in nested)
        is_evident = _any_condition(tops) or len(nested) < len(tops) or in_batches
        return "disease" if is_evident and not comes_again and not holds_classes else None
    # `north field/rust` has the shape of `maize/rust`, but must not part one disease into many.
    crops = list(map(crop_named, nested))
    all_crops = all(crops) and len(set(crops)) == len(crops) and not any(map(names_a_batch, nested))
    further = [name for name in _names_at(chains, 2) if not (names_a_batch(name) or names_a_collection(name))]
    lie_deeper = any(len(folder) == 2 for folder in buried) or (further and not _any_condition(below))
    return "crop/disease" if all_crops and not in_batches and not lie_deeper and set(below).isdisjoint(tops) else None


def _layout_notes(layout: Layout, wrappers: list[str], tops: list[str]) -> list[str]:
    """Return what the user should know of a lone folder that was taken for a crop or for a wrapper."""
    if layout == "crop/disease" and len(tops) == 1:
        return [f"Taking {tops[0]} for a crop. To leave it out of the names, give --layout disease."]
    if layout == "disease" and wrappers and not (names_a_collection(wrappers[-1]) or names_a_rendering(wrappers[-1])):
        note = f"Taking {wrappers[-1]} for a mere wrapper. If it is a crop, give --layout crop/disease."
        return [note if _any_condition(tops) else f"{note} If it is a disease, give --layout disease."]
    return []


def _choices(folder: Path, chains: Collection[FolderChain]) -> str:
    """Return a sentence with each layout that gives other classes, found by trying it."""
    deepest = max(map(len, chains))
    layouts: dict[tuple[str, ...], Layout] = {}
    for layout in get_args(Layout):
        if layout.count("/") < deepest:
            layouts.setdefault(distinct_classes(filter(None, classes_of(folder, chains, layout)[0].values())), layout)
    return " ".join(
        f"For {counted(len(classes), 'class')} such as {', '.join(map(repr, classes[:4]))}, give --layout {layout}."
        for classes, layout in layouts.items()
        if classes
    )


def _labels(chains: Collection[FolderChain], layout: Layout) -> dict[FolderChain, str]:
    """Return each chain's class under a layout. A batch may be several folders deep, or missing beside others."""
    tree = FolderTree(chains)
    roles = layout.split("/")
    deeper = {name for chain in chains for name in chain[1:]}
    also_on_top = {name for name in tree.children(()) & deeper if not tree.children((name,))}

    def is_next(name: str) -> bool:
        """Return whether the name is evidently of the level that follows the batches."""
        return name in also_on_top or (names_a_crop if layout.startswith("batch/crop") else names_a_condition)(name)

    @cache
    def within_batches(parent: FolderChain) -> set[str]:
        return set().union(*(tree.children((*parent, name)) - {name} for name in tree.children(parent)))

    @cache
    def is_batch(folder: FolderChain) -> bool:
        """Return whether a folder is a batch, and not a class beside them, as `rust` is beside `more/rust`."""
        name = folder[-1]
        return not (is_next(name) and (name in within_batches(folder[:-1]) or not tree.children(folder)))

    @cache
    def holds_batches(folder: FolderChain) -> bool:
        return not any(map(is_next, tree.children(folder))) and any(map(is_next, tree.descendants(folder)))

    def label(chain: FolderChain) -> str:
        names = []
        depth = 0
        for role in roles:
            if role != "batch":
                names += chain[depth : depth + 1]
                depth += 1
            elif depth < len(chain) and is_batch(chain[: depth + 1]):
                depth += 1
                while depth < len(chain) and holds_batches(chain[:depth]):
                    depth += 1
                if depth == len(chain):
                    return ""
        return "/".join(names)

    return {chain: label(chain) for chain in chains}


def _names_at(chains: Iterable[FolderChain], depth: int) -> list[str]:
    """Return the distinct folder names at one depth, sorted."""
    return sorted({chain[depth] for chain in chains if len(chain) > depth})


def _any_condition(names: Iterable[str]) -> bool:
    return any(map(names_a_condition, names))
