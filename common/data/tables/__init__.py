"""Reading spreadsheets as people save them, and encoding their columns for a model."""
