import json
import os
import shutil

import pytest

# The tests' many processes share the cores, and take three times as long if each has threads that wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
import farmfed.cli  # noqa: F401  # Sets up the libraries as the commands do, before PyTorch loads.

# isort: split
from hypothesis import settings
from playwright.sync_api import sync_playwright
from processes import LIGHT, QUICK, SMALL, Machine, Processes
from repository import ROOT
from virtual import SecAggClientManager, tamper_with

from farmfed.client.tasks.photos import PhotoTask
from farmfed.common.config.plan import Plan
from farmfed.common.data.images.catalogue import list_photos, read_photos
from farmfed.common.io.cache import Cache
from farmfed.common.model.file import load_model
from farmfed.common.model.network.pretrained import hub_file
from farmfed.server.pipeline import run_pipeline
from farmfed.server.runs import open_run
from farmfed.simulation.data.leaves import DISEASES, draw_folder
from farmfed.simulation.data.partition import farm_names

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

SHARED = ROOT.parent / "shared" / "data"


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("FARMFED_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("FARM_INVITE", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def shared():
    if not SHARED.exists():
        pytest.skip("the real photos are not here")
    return SHARED


@pytest.fixture
def machine(tmp_path):
    """Makes accounts that share nothing, and ends their processes after the test."""
    with Processes() as processes:
        yield lambda name="coop": Machine(tmp_path / name, processes)


@pytest.fixture
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.fixture(scope="session")
def leaves(tmp_path_factory):
    folder = tmp_path_factory.mktemp("leaves")
    draw_folder(folder / "train", dict.fromkeys(DISEASES, 36), seed=1)
    draw_folder(folder / "test", dict.fromkeys(DISEASES, 10), seed=2)
    return folder


@pytest.fixture(scope="session")
def simulated(leaves, tmp_path_factory):
    """A finished run of three virtual farms, which real ones must be able to repeat."""
    hub_file(LIGHT["backbone"])
    folder = tmp_path_factory.mktemp("simulated")
    with Processes() as processes:
        options = ["--data", leaves / "train", "--test", leaves / "test", "--farms", 3, "--out", "run", *SMALL]
        Machine(folder, processes).start("farmfed", "simulate", *options).succeeds()
    return folder / "run"


@pytest.fixture(scope="session")
def calibrated(leaves, tmp_path_factory):
    """A run that holds out enough photos to tell when it is sure. The ten of `simulated` leave that to chance."""
    folder = tmp_path_factory.mktemp("calibrated")
    with Processes() as processes:
        options = ["--data", leaves / "train", "--farms", 3, "--held-out", 0.35, "--out", "run", *QUICK]
        Machine(folder, processes).start("farmfed", "simulate", *options).succeeds()
    return folder / "run"


@pytest.fixture(scope="session")
def farms(leaves, simulated, tmp_path_factory):
    """The simulated run's partition, as one folder for each farm."""
    folder = tmp_path_factory.mktemp("farms")
    partition = json.loads((simulated / "partition.json").read_text())
    for farm, files in partition.items():
        for file in files:
            (folder / farm / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(leaves / "train" / file, folder / farm / file)
    return {farm: folder / farm for farm in partition}


@pytest.fixture
def in_process(farms, tmp_path):
    """Runs the three farms, or an even partition of `data`, with secure aggregation. Gives the model and summary."""

    def run(out, tampers={}, names=tuple(farms), folders=farms, data=None, **keys):  # noqa: B006
        cache = Cache()
        plan = Plan(**LIGHT, grace=0, **keys)
        if data:
            photos = read_photos(list_photos(data), cache)
            shares = {name: photos[place :: plan.farms] for place, name in enumerate(farm_names(plan.farms))}
        else:
            shares = {name: read_photos(list_photos(folders[name]), cache) for name in names}
        tasks = {name: PhotoTask(share, cache) for name, share in shares.items()}
        with open_run(tmp_path / out, plan, "test") as (folder, state):
            clients = SecAggClientManager(tasks, folder)
            for name, tamper in tampers.items():
                tamper_with(clients.farms[name], tamper)
            run_pipeline(clients, folder, state)
        return load_model(folder.path), json.loads((folder.path / "summary.json").read_text())

    return run
