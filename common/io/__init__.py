"""Files, the cache, the terminal and the log."""
