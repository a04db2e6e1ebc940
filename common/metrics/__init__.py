"""Measures of a model, from counts and sums that add up over farms."""
