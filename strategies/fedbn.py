"""FedBN (Li et al. 2021): each farm trains on with its own batch norm. The shared model has their weighed mean."""

from collections.abc import Collection

from ..common.model.trainable import batch_norm_names
from .fedavg import FedAvgStrategy


class FedBNStrategy(FedAvgStrategy):
    """FedAvg in which a farm's batch-norm layers are never replaced by the shared model's."""

    def kept_on_farm(self, names: Collection[str]) -> list[str]:
        """Return the names of the batch-norm arrays."""
        return batch_norm_names(names)
