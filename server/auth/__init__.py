"""Authentication: the server's identity, and which farms may join it."""
