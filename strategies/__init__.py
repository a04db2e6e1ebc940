"""How the farms train together, and how their updates are weighed and combined."""

from ..common.config.plan import Plan
from ..common.config.plugins import added_strategies, registered
from ..common.errors import UserError
from .adaclass import AdaClassStrategy
from .fedavg import FedAvgStrategy, Weighing
from .fedbn import FedBNStrategy
from .feddyn import FedDynStrategy
from .fednova import FedNovaStrategy
from .fedprox import FedProxStrategy
from .local import Correction, Training
from .scaffold import ScaffoldStrategy

STRATEGIES: dict[str, type[FedAvgStrategy]] = {
    "adaclass": AdaClassStrategy,
    "fedavg": FedAvgStrategy,
    "fedprox": FedProxStrategy,
    "feddyn": FedDynStrategy,
    "scaffold": ScaffoldStrategy,
    "fednova": FedNovaStrategy,
    "fedbn": FedBNStrategy,
}


def add_strategy(name: str, strategy: type[FedAvgStrategy]) -> None:
    """Lets plans in this process name it."""
    if name.lower() in STRATEGIES:
        raise UserError(f"{name} is one of farmfed's own strategies. Choose another name.")
    registered[name.lower()] = lambda: strategy


def strategy_of(plan: Plan) -> FedAvgStrategy:
    if plan.strategy in STRATEGIES:
        return STRATEGIES[plan.strategy].for_plan(plan)
    if not (load := added_strategies().get(plan.strategy)):
        raise UserError(f"The plan's strategy {plan.strategy} is not installed here. Install the package that has it.")
    if not issubclass(added := load(), FedAvgStrategy):
        raise UserError(f"The strategy {plan.strategy} must be a subclass of farmfed's FedAvgStrategy.")
    return added.for_plan(plan)


__all__ = ["AdaClassStrategy", "Correction", "FedAvgStrategy", "Training", "Weighing", "add_strategy"]
