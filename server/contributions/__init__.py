"""Data valuation: what each farm contributed to the model, and sharing a reward by it."""
