"""The pipeline of a run: its task's stages in order, and then the model to the run's folder and to every farm."""

import logging
import time

from ..common.io.console import duration, say
from ..common.metrics.scores import Scores
from ..common.model.file import EARLY_MODEL_FILE
from ..common.model.store import save_model
from ..common.report.run import REPORT_FILE
from ..common.testset import TestSet
from .checkpoint import RunFolder
from .run import RunContext, ServerTask
from .stages.delivery import caveats, deliver
from .state import RunState
from .summary import write_summary
from .tasks import task_for
from .transport.client_manager import ClientManager

log = logging.getLogger(__name__)


def run_pipeline(
    clients: ClientManager,
    folder: RunFolder,
    state: RunState,
    test: TestSet | None = None,
    task: ServerTask | None = None,
) -> None:
    """Do whatever is left of a run. The arguments are those of `RunContext`, and by default the plan gives the task."""
    run = RunContext(task or task_for(state.plan), clients, folder, state, test)
    if state.finished:
        deliver(run)
        return
    for stage in run.task.stages:
        if stage.name not in state.stages_done and stage.is_wanted(run):
            state.activity = stage.name
            log.debug("Starting the stage %s.", stage.name)
            started = time.monotonic()
            stage.run(run)
            log.debug("The stage %s took %.1f s.", stage.name, time.monotonic() - started)
            state.stages_done.append(stage.name)
            run.save()
    _publish(run)
    deliver(run)
    write_summary(folder.path, run.task.summarise(state))  # Again, with the bytes of the delivery.


def _publish(run: RunContext) -> None:
    """Write the finished model and its summary, and tell the operator how it scores."""
    state = run.state
    noun = run.plan.noun
    save_model(run.model(), run.folder.path)
    (run.folder.path / EARLY_MODEL_FILE).unlink(missing_ok=True)
    state.test_scores = run.test.scores(run.model()) if run.test else None
    state.finished = True
    state.activity = "handing out the model"
    write_summary(run.folder.path, run.task.summarise(state))
    run.save()
    held_out = (state.scores or Scores()).describe(noun)
    say(f"Finished in {duration(state.seconds)}. On held-out {noun}s: {held_out}.", *caveats(run))
    if state.test_scores:
        say(f"On the test {noun}s: {state.test_scores.describe(noun)}.")
    say(f"The report is {run.folder.path / REPORT_FILE}.")
