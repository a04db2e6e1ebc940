"""Secure aggregation (SecAgg+), which shows the server only totals (Bonawitz et al. 2017; Bell et al. 2020)."""
