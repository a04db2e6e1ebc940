"""Trees of folders with empty photos, for tests that only list them."""


def tree(root, folders):
    for folder in folders.split(", "):
        (root / folder).mkdir(parents=True, exist_ok=True)
        (root / folder / "a.jpg").touch()
    return root
