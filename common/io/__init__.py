"""Files, the cache, credentials, the terminal and the log."""
