"""A deployed run, from opening the port to the last farm's model."""

import threading
from pathlib import Path

from ..common.config.plan import Plan
from ..common.errors import UserError
from ..common.io.console import say
from ..common.io.logs import open_log
from ..common.protocol.link import Address
from ..common.testset import TestSet
from .auth.identity import Identity, require_in_date
from .auth.invitations import needing_new_codes
from .pipeline import run_pipeline
from .runs import open_run
from .state import RunState
from .status import ServerStatus, status_publisher
from .transport.grpc_service import listening

LOG_FILE = "server.log"
SECONDS_BETWEEN_CHECKS = 1


def serve(plan: Plan, address: Address, out: Path | None, identity: Identity, test: TestSet | None = None) -> Path:
    """Train with the farms that connect, hand them the model, and return the run's folder.

    Args:
        plan: The operator's choices for the run.
        address: Where to listen.
        out: The run's folder. With None, a matching unfinished run is resumed, or else a new one is numbered.
        identity: The server's certificate and key.
        test: The cooperative's own examples, to score the model on.
    """
    if plan.troubles:
        raise UserError("Troubles are for `farmfed simulate`. Take them out of the plan.")
    require_in_date(identity)
    if stale := needing_new_codes(identity.pin):
        say(f"The server's key has changed, so these farms need new invitations: {', '.join(stale)}.")
    with (
        listening(address, identity) as (clients, bound),
        open_run(out, plan, source="farms", offer_again=True) as (folder, state),
        status_publisher() as publish,
    ):
        open_log(folder.path / LOG_FILE)
        stopped = threading.Event()

        def monitor() -> None:
            """Drop the farms that were revoked and publish the status, until the run ends."""
            while not stopped.is_set():
                clients.enforce_revocations()
                examples = {farm: member.dataset.examples for farm, member in list(state.members.items())}
                connected = clients.present()
                status = ServerStatus(
                    run=str(folder.path.resolve()),
                    address=str(bound),
                    stage=_activity(state, connected),
                    connected=connected,
                    examples=examples,
                    noun=plan.noun,
                )
                publish(status)
                stopped.wait(SECONDS_BETWEEN_CHECKS)

        monitor_thread = threading.Thread(target=monitor)
        monitor_thread.start()
        try:
            say(f"Listening on {bound}. The run is saved in {folder.path}.")
            run_pipeline(clients, folder, state, test)
        finally:
            stopped.set()
            monitor_thread.join()
    return folder.path


def _activity(state: RunState, connected: list[str]) -> str:
    """Say what the run is doing, and whom it waits for."""
    gone = [farm for farm, member in list(state.members.items()) if not member.away and farm not in connected]
    if waiting_for := state.waiting_for or ("" if state.finished else ", ".join(sorted(gone))):
        return f"waiting for {waiting_for}" + (f" ({state.activity})" if state.stages_done else "")
    return state.activity
