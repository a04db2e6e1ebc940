"""The requests that a server can make, by subject."""
