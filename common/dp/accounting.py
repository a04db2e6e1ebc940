"""Converting between epsilon and rho, the cost in zero-concentrated differential privacy, which adds up."""

from functools import cache


def epsilon_of(rho: float, delta: float) -> float:
    """Return the epsilon that a cost of `rho` amounts to, at this delta."""
    import dp_accounting  # It takes most of a second to import, and few runs need it.

    return float(dp_accounting.rdp.RdpAccountant().compose(dp_accounting.ZCDpEvent(rho)).get_epsilon(delta))


@cache
def rho_for(epsilon: float, delta: float) -> float:
    """Return the largest cost that stays within this epsilon and delta."""
    import dp_accounting

    bracket = dp_accounting.ExplicitBracketInterval(0, epsilon)
    accountant = dp_accounting.rdp.RdpAccountant
    return dp_accounting.calibrate_dp_mechanism(accountant, dp_accounting.ZCDpEvent, epsilon, delta, bracket, tol=1e-9)
