"""Differential privacy: its accounting and its noise."""
