"""The cooperative: its roster and the course of a run."""
