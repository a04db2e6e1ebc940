"""The kinds of data that a run can learn from."""

from ...common.config.plan import Plan
from ..run import ServerTask
from .photos import PhotoServerTask
from .tables import TableServerTask


def task_for(plan: Plan) -> ServerTask:
    """Return the task that a plan is for."""
    return TableServerTask() if plan.target else PhotoServerTask()
