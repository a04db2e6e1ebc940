"""Reading farms' photos and tables."""
