"""How the farms' updates are weighed and combined."""

from .adaclass import AdaClassStrategy
from .fedavg import FedAvgStrategy, Weighing

STRATEGIES: dict[str, type[FedAvgStrategy]] = {"adaclass": AdaClassStrategy, "fedavg": FedAvgStrategy}

__all__ = ["STRATEGIES", "AdaClassStrategy", "FedAvgStrategy", "Weighing"]
