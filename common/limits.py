"""Limits on what a farm holds."""

MAX_EXAMPLES = 5_000_000
MIN_GROUP_SIZE = 5
"""Of a class in a masked run. With fewer, the class's sums would be little more than those examples."""
