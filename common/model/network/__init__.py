"""The hybrid network in PyTorch. The rest of `model` works without that library."""
