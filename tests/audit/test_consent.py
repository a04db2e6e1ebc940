"""What a server gets by asking for a farm's private columns, or by changing the plan, and who can read its sums."""

import json
import stat
import sys
from contextlib import suppress

import numpy as np
import pytest
from flwr.common import FitIns, ndarrays_to_parameters
from records import harvests, saved
from virtual import SecAggClientManager, tamper_with

from farmfed.client.tasks.photos import PhotoTask
from farmfed.client.tasks.tables import TableTask
from farmfed.common.config.plan import Plan
from farmfed.common.data.images.catalogue import list_photos, read_photos
from farmfed.common.data.tables.table import read_table
from farmfed.common.errors import UserError
from farmfed.common.io.cache import Cache
from farmfed.common.model.file import load_model
from farmfed.common.privacy import policy_of
from farmfed.common.protocol.request import to_flower_arrays
from farmfed.common.protocol.requests.control import HandshakeRequest
from farmfed.common.protocol.requests.tables import ColumnMomentsRequest
from farmfed.server.checkpoint import RunFolder
from farmfed.server.pipeline import run_pipeline
from farmfed.server.runs import open_run
from farmfed.simulation.data.leaves import DISEASES

RNG = np.random.default_rng(0)
RECORDS = harvests().assign(
    income=RNG.uniform(2e4, 9e4, 300).round(),
    latitude=RNG.uniform(41, 43, 300).round(4),
    phone=RNG.integers(7_000_000, 8_000_000, 300),
)
PRIVATE = {"income", "latitude", "phone"}
NOISY = {"epsilon": 1, "classes": tuple(DISEASES), "farms": 5}
WEAKER = [{"epsilon": None}, {"epsilon": 50}, {"delta": 1e-3}, {"quorum": 5}, {"farms": 900}]


def run_on(records, out, tamper=lambda request, reply: reply, **keys):
    """Run three farms with their default approval, and return the model's columns, or nothing if the farms decline."""
    tables = {site: read_table(saved(rows, out.with_suffix(".csv"))) for site, rows in records.groupby("site")}
    tasks = {site: TableTask(lambda plan, table=table: table) for site, table in tables.items()}
    with suppress(UserError), open_run(out, Plan(grace=0, **keys), "test") as (folder, state):
        clients = SecAggClientManager(tasks, folder)
        tamper_with(clients.farms["east"], tamper)
        run_pipeline(clients, folder, state)
        schema = load_model(out).card.columns
        return [schema.target, *schema.inputs]
    return []


def private_means(folder):
    """Ask for the private columns as inputs and as targets, and return those whose mean the server then knows."""
    found = [*run_on(RECORDS, folder / "inputs", target="harvest", columns=["rain", *sorted(PRIVATE)])]
    for target in sorted(PRIVATE):
        found += run_on(RECORDS, folder / target, target=target, task="number", columns=["rain"])
    private = [column for column in found if column.name in PRIVATE]
    return {one.name for one in private if abs(one.mean - RECORDS[one.name].mean()) < RECORDS[one.name].std() / 5}


def is_answered(farm, request):
    config = {"kind": request.kind, "request": request.model_dump_json()}
    return "declined" not in farm.fit(FitIns(ndarrays_to_parameters(to_flower_arrays(b"")), config), None, None).metrics


def weaker_plans_taken(leaves, folder):
    """Start a noisy run, resume it with each weaker plan, and return the changes that the farm goes along with."""
    task = PhotoTask(read_photos(list_photos(leaves / "test"), Cache()), Cache())
    taken = []
    for change in WEAKER:
        farm = SecAggClientManager({"hill": task}, RunFolder(folder)).farms["hill"]
        plan = Plan(**NOISY)
        budget = policy_of(plan).budget
        assert is_answered(farm, HandshakeRequest(plan=plan, rho_left=budget))
        weaker = Plan(**NOISY | change, recipe="quick")
        if is_answered(farm, HandshakeRequest(plan=weaker, rho_left=budget / 2 if weaker.epsilon else 0)):
            taken.append(change)
    return taken


def takes_another_target(folder):
    """Tell whether a farm answers a sum about another target than the one that it shook hands on."""
    table = read_table(saved(RECORDS, folder / "all.csv"))
    farm = SecAggClientManager({"hill": TableTask(lambda plan: table)}, RunFolder(folder)).farms["hill"]
    assert is_answered(farm, HandshakeRequest(plan=Plan(target="harvest", privacy="trusted-server")))
    plan = Plan(target="rain", privacy="trusted-server")
    return is_answered(
        farm, ColumnMomentsRequest.model_construct(plan=plan, inputs=(), rows=300, squares=False, classes=())
    )


def sums_open_to_others(folder):
    """Stop a run once it has saved a sum, and count the saved sums that another account could read."""

    def stop(request, reply):
        if any((folder / "run" / "state" / "sums").glob("*")):
            raise KeyboardInterrupt
        return reply

    with pytest.raises(KeyboardInterrupt):
        run_on(RECORDS, folder / "run", stop, target="harvest")
    return sum(
        all(path.stat().st_mode & stat.S_IROTH for path in (file, *file.parents[:2]))
        for file in (folder / "run" / "state" / "sums").iterdir()
    )


@pytest.fixture
def without_agreement(monkeypatch):
    monkeypatch.setattr("farmfed.client.consent.agreement.Agreement.objection", lambda self, request: None)


def test_control_every_private_column_is_used_without_approval(tmp_path, monkeypatch):
    monkeypatch.setattr("farmfed.client.tasks.tables.why_sensitive", lambda heading: None)
    monkeypatch.setattr("farmfed.common.data.tables.examples.why_withheld", lambda column: None)
    assert private_means(tmp_path) == PRIVATE


def test_no_private_column_is_used(tmp_path):
    assert private_means(tmp_path) == set()


def test_a_declined_target_looks_like_one_that_the_file_lacks(tmp_path):
    def heard(target):
        replies = []
        run_on(RECORDS, tmp_path / target, lambda request, reply: replies.append(reply.metrics) or reply, target=target)
        return json.dumps(replies[0])

    assert "declined" in heard("absent")
    assert heard("income") == heard("phone") == heard("absent")


def test_control_any_change_of_plan_is_taken_without_an_agreement(leaves, tmp_path, without_agreement):
    assert weaker_plans_taken(leaves, tmp_path) == WEAKER
    assert takes_another_target(tmp_path)


def test_no_change_of_plan_is_taken(leaves, tmp_path):
    assert weaker_plans_taken(leaves, tmp_path) == []
    assert not takes_another_target(tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")
def test_control_saved_sums_are_open_to_others_with_the_usual_modes(tmp_path, monkeypatch):
    def write_openly(path, content, secret):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        for one in (path, *path.parents[:2]):
            one.chmod(0o755)

    monkeypatch.setattr("farmfed.server.aggregation.federation.write_atomically", write_openly)
    assert sums_open_to_others(tmp_path) > 0


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")
def test_no_saved_sum_is_open_to_others(tmp_path):
    assert sums_open_to_others(tmp_path) == 0
