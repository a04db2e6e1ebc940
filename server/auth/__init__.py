"""The server's identity, and who may join it."""
