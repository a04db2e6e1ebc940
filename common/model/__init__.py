"""The model: its card and arrays, its read-out, the network behind it, and its files."""
