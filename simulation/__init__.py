"""Virtual farms."""
