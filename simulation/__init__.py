"""Simulation: a whole federation of virtual farms on one machine, and studies made of many such runs."""
