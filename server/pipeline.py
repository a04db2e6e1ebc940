"""The pipeline of a run: its task's stages in order, and then the model to the run's folder and to every farm."""

import logging
import time

from ..common.errors import UserError
from ..common.io.console import duration, say
from ..common.io.disk import remove_file
from ..common.metrics.scores import Scores
from ..common.model.file import EARLY_MODEL_FILE
from ..common.model.patches import LostPatchError
from ..common.model.store import save_model
from ..common.report.run import REPORT_FILE
from ..common.testset import TestSet
from .checkpoint import RunFolder
from .membership import DataChangedError
from .run import RunContext, ServerTask
from .stages.delivery import caveats, deliver
from .state import IF_DAMAGED, RunState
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
    has_lost_a_patch = False
    while not state.finished:
        try:
            _run_stages(run)
            _publish(run)
        except DataChangedError as change:
            _start_over(run, str(change))
        except LostPatchError as error:
            # A second time would point to the disk, and privacy that is spent cannot be spent again.
            if has_lost_a_patch or state.rho_spent:
                raise UserError(f"{error}. {IF_DAMAGED}") from None
            has_lost_a_patch = True
            _start_over(run, str(error))
    deliver(run)
    write_summary(folder.path, run.task.summarise(state))  # Again, with the bytes of the delivery.


def _run_stages(run: RunContext) -> None:
    state = run.state
    for stage in run.task.stages:
        if stage.name not in state.stages_done and stage.is_wanted(run):
            state.activity = stage.name
            log.debug("Starting the stage %s.", stage.name)
            started = time.monotonic()
            stage.run(run)
            log.debug("The stage %s took %.1f s.", stage.name, time.monotonic() - started)
            state.stages_done.append(stage.name)
            run.save()
    # The last stage may have gone on without a farm whose data had changed.
    run.membership.admit_arrivals()


def _start_over(run: RunContext, cause: str) -> None:
    """Go back to the handshake, since the classes and every model so far rest on what is no longer so."""
    say(f"{cause}, so the run starts over.")
    run.state.start_over()
    remove_file(run.folder.path / EARLY_MODEL_FILE)
    run.save()


def _publish(run: RunContext) -> None:
    """Write the finished model and its summary, and tell the operator how it scores."""
    state = run.state
    noun = run.plan.noun
    save_model(run.model(), run.folder.path)
    remove_file(run.folder.path / EARLY_MODEL_FILE)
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
