"""The kinds of data that a farm can hold."""
