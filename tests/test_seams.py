"""Features that plug into the seams from outside. `docs/architecture.md` gives these as its examples."""

import numpy as np
import pytest
from records import harvests, saved
from virtual import SecAggClientManager, arrays_changed, tamper_with

from farmfed.client.consent import Consent, DeclinedError
from farmfed.client.tasks.tables import TableTask
from farmfed.common.config.plan import Plan
from farmfed.common.data.images.catalogue import list_photos, read_photos
from farmfed.common.data.tables.table import read_table
from farmfed.common.errors import UserError
from farmfed.common.model.backbones import FAMILIES, backbone_of
from farmfed.common.model.backbones.backbone import Backbone
from farmfed.common.model.card import Architecture
from farmfed.common.model.file import load_model
from farmfed.common.model.network.pretrained import pretrained_backbone
from farmfed.common.model.onnx.inference import load_onnx_model
from farmfed.common.privacy import Trust
from farmfed.common.protocol.request import SumRequest
from farmfed.common.protocol.specs import ArraySpec
from farmfed.field.evaluate import evaluate
from farmfed.server.aggregation.dispatch import payload_of
from farmfed.server.pipeline import run_pipeline
from farmfed.server.run import Stage
from farmfed.server.runs import open_run, read_summary
from farmfed.server.state import StageState
from farmfed.server.tasks.tables import TableServerTask
from farmfed.simulation.simulate import simulate


class WetFieldsRequest(SumRequest):
    """Count the fields with more rain than `above`, and add up their rain."""

    kind = "wet_fields"
    sums = "wet fields"

    above: float

    def reply_specs(self, scope):
        return {"fields": ArraySpec.of_counts((), scope.examples), "rain": ArraySpec((), 1e4 * scope.examples, 0.01)}


def wet_fields(request, context):
    rain = context.task.examples.table.numbers("rain")
    wet = rain[(rain > request.above) & context.blur(request).counted(np.zeros(len(rain), int))]
    return {"fields": np.array(len(wet)), "rain": np.array(wet.sum())}


class RainTask(TableTask):
    handlers = TableTask.handlers | {WetFieldsRequest: wet_fields}


class RainState(StageState):
    key = "rain"

    fields: dict[int, int] = {}  # noqa: RUF012


class RainSurvey(Stage):
    name = "rain survey"

    def run(self, run):
        survey = run.state.of(RainState)
        for above in sorted({1000, 1500} - survey.fields.keys()):
            request = WetFieldsRequest(plan=run.plan, above=above)
            total = run.federation.sum(dict.fromkeys(run.membership.here(), request), need=1).value
            survey.fields[above] = int(total["fields"])
            survey.arrays[f"rain above {above}"] = total["rain"].reshape(1)
            run.save()

    def summary(self, state):
        survey = state.of(RainState)
        return {"wet_fields": survey.fields, "wet_rain": [float(rain[0]) for _, rain in sorted(survey.arrays.items())]}


class RainServerTask(TableServerTask):
    stages = (*TableServerTask.stages, RainSurvey())


RECORDS = harvests()


def survey(folder, tamper, **keys):
    """Run a table's pipeline with the toy stage added. `tamper` sees the east farm's replies."""
    paths = {site: saved(rows, folder / f"{site}.csv") for site, rows in RECORDS.groupby("site")}
    tasks = {site: RainTask(lambda plan, path=path: read_table(path)) for site, path in paths.items()}
    with open_run(folder / "run", Plan(target="harvest", exclude=["site"], grace=0, **keys), "test") as (run, state):
        clients = SecAggClientManager(tasks, run)
        tamper_with(clients.farms["east"], tamper)
        run_pipeline(clients, run, state, task=RainServerTask())
    return read_summary(folder / "run")


def test_a_new_request_is_masked_and_summed_and_a_new_stage_resumes(tmp_path):
    sent = []

    def stopping_once(request, reply):
        if request["kind"] == "wet_fields":
            sent.append((request["above"], payload_of(reply)))
            if len(sent) == 2:
                raise KeyboardInterrupt
        return reply

    with pytest.raises(KeyboardInterrupt):
        survey(tmp_path, stopping_once)
    summary = survey(tmp_path, stopping_once)

    wet = {above: RECORDS.rain[RECORDS.rain > above] for above in (1000, 1500)}
    assert summary["wet_fields"] == {str(above): len(rain) for above, rain in wet.items()}
    assert summary["wet_rain"] == pytest.approx([rain.sum() for rain in wet.values()], abs=0.05)
    assert [above for above, _ in sent] == [1000, 1500, 1500], "what the checkpoint held is not asked for again"
    assert sent[1][1] != sent[2][1], "the same reply travels under fresh masks"


def test_a_new_requests_counts_are_checked_whatever_their_name(tmp_path, capsys):
    inflate = arrays_changed(lambda arrays: arrays | {"fields": np.array(101)})
    summary = survey(
        tmp_path,
        lambda request, reply: inflate(reply) if request["kind"] == "wet_fields" else reply,
        privacy="trusted-server",
    )
    assert "Leaving out east: the fields are not counts of 100 examples" in capsys.readouterr().err
    assert summary["wet_fields"]["1000"] == ((RECORDS.rain > 1000) & (RECORDS.site != "east")).sum()


def test_a_new_request_is_in_the_farms_notice_and_is_withheld_under_differential_privacy():
    consent = Consent(Trust())
    assert "wet fields" in consent.notice(Plan(target="harvest"), RainTask(read_table))[-1]
    assert "wet fields" not in consent.notice(Plan(target="harvest"), TableTask(read_table))[-1]
    with pytest.raises(DeclinedError, match="differential privacy withholds"):
        consent.require(WetFieldsRequest(plan=Plan(epsilon=3, classes=("healthy", "rust")), above=0), None)


class ToyTransformer(Backbone):
    """One of timm's vision transformers, of which only the last block trains."""

    @classmethod
    def describe(cls, name):
        if not name.startswith("vit_"):
            raise UserError(f"{name} is no vision transformer.")
        lower = ("cls_token", "pos_embed", "patch_embed", *(f"blocks.{number}" for number in range(11)))
        return Architecture(backbone=name, trunk=lower, upper=("blocks.11", "norm"))

    def trunk(self, network, photos, pooling):
        tokens = network.patch_embed(photos) + network.pos_embed[:, 1:]
        features = []
        for block in network.blocks[:-1]:
            tokens = block(tokens)
            features.append(pooling.mean(as_map(tokens)).flatten(1))
        return as_map(tokens), features

    def upper(self, network, trunk_map, pooling):
        last_map = as_map(network.norm(network.blocks[-1](trunk_map.flatten(2).transpose(1, 2))))
        return last_map, [pooling.mean(last_map).flatten(1)]

    def trains(self, name, shape):
        return name.startswith("blocks.11.")


def as_map(tokens):
    return tokens.transpose(1, 2).reshape(-1, 192, 14, 14)


def test_a_new_family_of_backbones_trains_and_exports(leaves, monkeypatch):
    monkeypatch.setitem(FAMILIES, "toy", ToyTransformer)
    plan = Plan(backbone="vit_tiny_patch16_224", image_size=224, views=1, farms=3, rounds=1)
    folder = simulate(leaves / "train", plan, test=leaves / "test")

    weights = load_model(folder).weights
    changed = {name for name, start in pretrained_backbone(plan).items() if (weights[name] != start).any()}
    assert {name.split(".")[2] for name in changed} == {"11"}
    exported = evaluate(load_onnx_model(folder), read_photos(list_photos(leaves / "test"), None))
    assert exported.accuracy == read_summary(folder)["accuracy"] > 0.85

    monkeypatch.delitem(FAMILIES, "toy")
    with pytest.raises(UserError, match="no backbones of the family toy"):
        backbone_of(load_model(folder).card.architecture)
