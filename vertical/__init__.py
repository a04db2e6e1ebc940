"""Vertical federated learning, among parties that hold different columns about the same keys.

The farm holds the target and leads (`lead`), and each partner answers its requests (`partner`). They find their common
keys by private set intersection, and multiply their columns under homomorphic encryption. The farm fits a ridge
regression from the joint Gram matrix, and each party keeps the weights of its own columns.
"""
