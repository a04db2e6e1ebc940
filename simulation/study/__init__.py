"""Studies: grids of simulations over several seeds, and what can be concluded from them."""
