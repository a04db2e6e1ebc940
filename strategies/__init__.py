"""The aggregation strategies: how the farms train together, and how their updates are weighed and combined."""

from ..common.config.plan import STRATEGY_NAMES, Plan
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

_CLASSES = (
    AdaClassStrategy,
    FedAvgStrategy,
    FedBNStrategy,
    FedDynStrategy,
    FedNovaStrategy,
    FedProxStrategy,
    ScaffoldStrategy,
)
_BY_LOWERCASE_NAME = {strategy.__name__.lower(): strategy for strategy in _CLASSES}
STRATEGIES: dict[str, type[FedAvgStrategy]] = {name: _BY_LOWERCASE_NAME[f"{name}strategy"] for name in STRATEGY_NAMES}
"""The built-in strategies by their names in a plan, where "fedavg" names `FedAvgStrategy`."""


def add_strategy(name: str, strategy: type[FedAvgStrategy]) -> None:
    """Register a strategy, so that plans in this process can name it."""
    if name.lower() in STRATEGIES:
        raise UserError(f"{name} is one of farmfed's own strategies. Choose another name.")
    registered[name.lower()] = lambda: strategy


def strategy_of(plan: Plan) -> FedAvgStrategy:
    """Return a new instance of the plan's strategy, or raise a UserError if it is not installed."""
    if plan.strategy in STRATEGIES:
        return STRATEGIES[plan.strategy].for_plan(plan)
    if not (load := added_strategies().get(plan.strategy)):
        raise UserError(f"The plan's strategy {plan.strategy} is not installed here. Install the package that has it.")
    if not issubclass(added := load(), FedAvgStrategy):
        raise UserError(f"The strategy {plan.strategy} must be a subclass of farmfed's FedAvgStrategy.")
    return added.for_plan(plan)


__all__ = ["AdaClassStrategy", "Correction", "FedAvgStrategy", "Training", "Weighing", "add_strategy"]
