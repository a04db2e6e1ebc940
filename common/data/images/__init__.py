"""From a folder of photos to the features that a model reads."""
