"""Vertical federated learning, among parties that hold different columns about the same keys.

The farm holds the target and leads (`lead`), and each partner answers its requests (`partner`). They find their common
keys by private set intersection, and multiply their columns under homomorphic encryption. Each partner fits its own
weights to what the farm's columns leave unexplained, and gives the farm only weighted sums that it has checked
(`disclosure`). The farm fits its own weights to the rest.
"""
