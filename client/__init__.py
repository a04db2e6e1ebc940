"""One farm: its data, its replies to the server, its training and its link."""
