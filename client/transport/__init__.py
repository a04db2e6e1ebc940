"""The farm's end of the link."""
