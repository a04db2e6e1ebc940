"""The plan of a run, and how it is read."""
