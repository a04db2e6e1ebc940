"""The rounds of federated training."""
