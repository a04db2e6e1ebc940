"""The farm's end of its connection to the server."""
