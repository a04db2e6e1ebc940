"""Sums that show the server no farm's own part (Bonawitz et al. 2017; Bell et al. 2020)."""
