"""Limits on the examples that a farm brings, and on those that a sum may rest on."""

MAX_EXAMPLES = 5_000_000
"""The most photos or rows of one farm."""
MIN_GROUP_SIZE = 5
"""The fewest examples of a class or category that is summed. A sum of fewer would show them almost as they are."""
