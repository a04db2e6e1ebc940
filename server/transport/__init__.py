"""The server's end of its connections to the farms."""
