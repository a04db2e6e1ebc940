"""Chains of folders, and removing from them the folders that are certainly no part of a class."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from ....class_names import class_key
from ..vocabulary import names_a_collection, names_a_condition, names_a_crop, names_a_rendering

FolderChain = tuple[str, ...]
"""The names of the folders above a file, outermost first."""

_COPY = re.compile(r"( ?\(\d+\)|[ _-]+(copy|copia|copie|kopie)( ?\(?\d+\)?)?)+$", re.IGNORECASE)


class FolderTree:
    """Tells what lies within each folder of some chains."""

    def __init__(self, chains: Iterable[FolderChain]) -> None:
        self._children: dict[FolderChain, set[str]] = defaultdict(set)
        for chain in chains:
            for depth, name in enumerate(chain):
                self._children[chain[:depth]].add(name)

    def children(self, folder: FolderChain) -> set[str]:
        """Return the names of the folders directly within one."""
        return self._children.get(folder, set())

    def descendants(self, folder: FolderChain) -> set[str]:
        """Return the names of the folders at any depth within one."""
        children = self.children(folder)
        return children.union(*(self.descendants((*folder, child)) for child in children))


def without_copy_marks(chains: Collection[FolderChain]) -> dict[FolderChain, FolderChain]:
    """Give folders such as `rust (1)` and `train - Copy` the name of the folder beside them that they repeat."""
    tree = FolderTree(chains)

    def original(parent: FolderChain, name: str) -> str:
        bare = _COPY.sub("", name)
        return bare if bare in tree.children(parent) else name

    return {chain: tuple(original(chain[:depth], name) for depth, name in enumerate(chain)) for chain in chains}


def without_repeats(chains: Collection[FolderChain]) -> dict[FolderChain, FolderChain]:
    """Remove each folder that unpacking added: one within its namesake, or one that holds its neighbours again."""
    tree = FolderTree(chains)

    def repeats(folder: FolderChain) -> bool:
        *above, name = folder
        beside = tree.children(folder[:-1])
        within = tree.children(folder)
        if above and class_key(name) == class_key(above[-1]) and (len(beside) == 1 or within):
            return True
        holds_them_again = len(within) > 1 and name not in within and within <= beside
        return holds_them_again and not names_a_condition(name) and not names_a_crop(name)

    return _without(chains, set(filter(repeats, _folders(chains))))


def without_renderings(chains: Collection[FolderChain]) -> dict[FolderChain, FolderChain]:
    """Remove each level that only says how the photos are kept: `color` and `grayscale`, or `images`."""
    tree = FolderTree(chains)

    def is_idle(parent: FolderChain) -> bool:
        names = tree.children(parent)
        if not all(tree.children((*parent, name)) for name in names):
            return False
        if len(names) > 1:
            return all(map(names_a_rendering, names))
        says_nothing = all(names_a_rendering(name) or names_a_collection(name) for name in names)
        return bool(parent) and says_nothing and any(map(names_a_condition, tree.descendants(parent)))

    folders = _folders(chains)
    idle = set(filter(is_idle, {folder[:-1] for folder in folders}))
    return _without(chains, {folder for folder in folders if folder[:-1] in idle})


def _folders(chains: Iterable[FolderChain]) -> set[FolderChain]:
    return {chain[: depth + 1] for chain in chains for depth in range(len(chain))}


def _without(chains: Iterable[FolderChain], folders: set[FolderChain]) -> dict[FolderChain, FolderChain]:
    return {
        chain: tuple(name for depth, name in enumerate(chain) if chain[: depth + 1] not in folders) for chain in chains
    }
