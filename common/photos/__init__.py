"""From a folder of photos to the numbers that a model reads."""
