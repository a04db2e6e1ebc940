"""The cooperative's server: who takes part in a run, and the pipeline of its stages."""
