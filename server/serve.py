"""A deployed run, from opening the port to the last farm's model."""

import threading
from pathlib import Path

from ..common.config.plan import Plan
from ..common.errors import UserError
from ..common.io.console import say
from ..common.protocol.link import Address
from ..common.testset import TestSet
from .auth.identity import Identity, require_in_date
from .auth.invitations import needing_new_codes
from .pipeline import run_pipeline
from .run import RunContext
from .runs import open_run
from .status import Status, publishing
from .transport.grpc_service import listening

SECONDS_BETWEEN_CHECKS = 1


def serve(plan: Plan, address: Address, out: Path | None, identity: Identity, test: TestSet | None = None) -> Path:
    if plan.troubles:
        raise UserError("Troubles are for `farmfed simulate`. Take them out of the plan.")
    require_in_date(identity)
    if stale := needing_new_codes(identity.pin):
        say(f"The server's key has changed, so these farms need new invitations: {', '.join(stale)}.")
    with (
        listening(address, identity) as (clients, bound),
        open_run(out, plan, source="farms") as (folder, state),
        publishing() as publish,
    ):
        run, stopped = RunContext(clients, folder, state), threading.Event()

        def keep_watch() -> None:
            while not stopped.is_set():
                clients.enforce_revocations()
                examples = {farm: member.holdings.examples for farm, member in list(state.members.items())}
                where = {"run": str(folder.path.resolve()), "address": str(bound)}
                publish(
                    Status(**where, stage=_stage(run), connected=clients.present(), examples=examples, noun=plan.noun)
                )
                stopped.wait(SECONDS_BETWEEN_CHECKS)

        watch = threading.Thread(target=keep_watch)
        watch.start()
        try:
            say(f"Listening on {bound}. The run is saved in {folder.path}.")
            run_pipeline(run, test)
        finally:
            stopped.set()
            watch.join()
    return folder.path


def _stage(run: RunContext) -> str:
    return run.state.doing() if run.state.stages_done else f"waiting for {run.plan.farms} farms"
