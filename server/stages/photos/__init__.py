"""The stages of a run on photos."""
