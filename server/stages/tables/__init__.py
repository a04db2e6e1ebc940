"""The stages of a run on tables."""
