"""The hybrid network and its file."""
