"""Sending requests to farms and adding up their replies, whatever the request."""
