"""Using a finished model: predicting, scoring, exporting, and serving the diagnosis page."""
