"""A server that follows the protocol and keeps all that it gets, for the privacy audit."""

import json
from dataclasses import dataclass, field
from types import SimpleNamespace

from virtual import SecAggClientManager, tamper_with

from farmfed.common.model.file import load_model
from farmfed.server.aggregation.dispatch import payload_of
from farmfed.server.aggregation.federation import Federation
from farmfed.server.pipeline import run_pipeline
from farmfed.server.runs import open_run


@dataclass
class Transcript:
    """All that the server has of one run."""

    replies: list = field(default_factory=list)
    """Each with its `farm`, its `request` as a dict, its `metrics` and its `payload`."""
    sums: list = field(default_factory=list)
    """Each with its `request`, its `farms`, the `attached` arrays, the opened `total`, and any `model`."""
    model: object = None
    summary: dict = None
    folder: object = None

    def opened(self, kind, **fields):
        """List the sums of one kind whose requests have these fields."""
        of_kind = (one for one in self.sums if one.request.kind == kind)
        return [one for one in of_kind if all(getattr(one.request, name) == value for name, value in fields.items())]


def transcript_of(tasks, plan, out, homes, tampers={}):  # noqa: B006
    """Run these farms with real masks. They keep their ledgers in `homes`, and so remember earlier runs there."""
    transcript = Transcript(folder=out)
    honest_sum = Federation.sum

    def listening(farm):
        def listen(request, reply):
            reply = tampers[farm](request, reply) if farm in tampers else reply
            heard = SimpleNamespace(farm=farm, request=request, metrics=reply.metrics, payload=payload_of(reply))
            transcript.replies.append(heard)
            return reply

        return listen

    def kept_sum(self, requests, attached=None, **options):
        gathered = honest_sum(self, requests, attached, **options)
        request = next(iter(requests.values()))
        model = request.needed_model and folder.patches.model(request.needed_model)
        transcript.sums.append(
            SimpleNamespace(request=request, farms=gathered.farms, attached=attached, total=gathered.value, model=model)
        )
        return gathered

    with open_run(out, plan, "audit") as (folder, state):
        folder.virtual_farms = homes
        clients = SecAggClientManager(tasks, folder)
        for name, farm in clients.farms.items():
            tamper_with(farm, listening(name))
        Federation.sum = kept_sum
        try:
            run_pipeline(clients, folder, state)
        finally:
            Federation.sum = honest_sum
    transcript.model = load_model(out)
    transcript.summary = json.loads((out / "summary.json").read_text())
    return transcript
