"""A simulation's data: where it comes from, how it is divided among farms, and how it is corrupted."""
