"""The steps of a run's pipeline."""
