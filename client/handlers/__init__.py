"""The functions that answer the server's requests."""
