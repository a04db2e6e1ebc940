"""What a farm does on its own: `check` and `adapt`."""
