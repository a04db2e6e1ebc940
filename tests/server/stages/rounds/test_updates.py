"""Honest rounds among farms that do not trust the server, with real masks."""

import numpy as np
import pytest
from records import harvests, saved
from virtual import SecAggClientManager, stopping_at, tamper_with

from farmfed.client.tasks.tables import TableTask
from farmfed.common.config.plan import Plan
from farmfed.common.data.tables.table import read_table
from farmfed.common.model.file import load_model
from farmfed.common.privacy import MIN_MASKED_FARMS, Trust
from farmfed.server.pipeline import run_pipeline
from farmfed.server.runs import open_run, read_summary
from farmfed.server.transport.client_manager import FarmLostError
from farmfed.strategies.fedavg import FedAvgStrategy, Weighing


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Trains a table's network for two rounds, and gives its weights and the rounds' summaries."""
    monkeypatch.setattr(Trust, "min_farms", MIN_MASKED_FARMS)

    def run(out, farms, tampers={}):  # noqa: B006
        tables = [read_table(saved(harvests(100, seed), tmp_path / f"{seed}.csv")) for seed in range(farms)]
        tasks = {str(n): TableTask(lambda plan, table=table: table) for n, table in enumerate(tables)}
        plan = Plan(target="harvest", columns=["rain", "nitrogen"], network=True, rounds=2, farms=farms, grace=0)
        with open_run(tmp_path / out, plan, "test") as (folder, state):
            clients = SecAggClientManager(tasks, folder)
            for farm, tamper in tampers.items():
                tamper_with(clients.farms[farm], tamper)
            run_pipeline(clients, folder, state)
        return load_model(folder.path).weights, read_summary(folder.path)["rounds"]

    return run


@pytest.mark.parametrize(
    ("chosen", "used"),
    [
        ([0.5, 0.3, 0.2, 0], [0.5, 0.3, 0.2, 0]),
        ([0.5, 0.5, 0], [0.5 / 1.0005, 0.5 / 1.0005, 0.0005 / 1.0005]),
        ([1, 0, 0], [0.8, 0.1, 0.1]),
    ],
)
def test_a_strategy_may_give_a_farm_no_weight(run, monkeypatch, chosen, used):
    monkeypatch.setattr(FedAvgStrategy, "weigh", lambda *_: Weighing({str(n): own for n, own in enumerate(chosen)}))
    for done in run("run", len(chosen))[1]:
        assert not done["left_out"]
        assert list(done["weights"].values()) == pytest.approx(used)


def test_a_server_killed_as_it_opens_an_update_resumes_to_the_same_bits(run):
    with pytest.raises(KeyboardInterrupt):
        run("killed", 3, {"2": stopping_at("unmask", 4)})
    np.testing.assert_equal(run("killed", 3)[0], run("whole", 3)[0])


def test_the_farms_train_once_more_if_the_resumed_round_has_other_survivors(run):
    with pytest.raises(KeyboardInterrupt):
        run("run", 5, {"4": stopping_at("unmask", 2)})
    marks = []

    def noting(request, reply):
        if request["kind"] == "mark" and request["round"] == 1:
            marks.append(reply.metrics["mark"])
        return reply

    def lost(request, reply):
        if request["kind"] == "update":
            raise FarmLostError("it is out of reach")
        return reply

    _, rounds = run("run", 5, {"0": noting, "4": lost})
    assert [list(done["weights"]) for done in rounds] == [list("0123")] * 2
    assert len(marks) == len(set(marks)) == 2
