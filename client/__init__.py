"""One farm: its data, training and link."""
