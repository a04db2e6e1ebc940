"""What crosses the link between the server and a farm."""
