import json
import shutil
from pathlib import Path

import pytest
from hypothesis import settings
from processes import SMALL, Machine, Processes

from farmfed.common.model.pretrained import hub_file
from farmfed.simulation.leaves import DISEASES, draw_folder

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).parents[2] / "shared" / "data"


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


@pytest.fixture(scope="session")
def leaves(tmp_path_factory):
    folder = tmp_path_factory.mktemp("leaves")
    draw_folder(folder / "train", dict.fromkeys(DISEASES, 36), seed=1)
    draw_folder(folder / "test", dict.fromkeys(DISEASES, 10), seed=2)
    return folder


@pytest.fixture(scope="session")
def simulated(leaves, tmp_path_factory):
    """A finished run of three virtual farms, which real ones must be able to repeat."""
    hub_file("efficientnet_b0")
    folder = tmp_path_factory.mktemp("simulated")
    with Processes() as processes:
        options = ["--data", leaves / "train", "--test", leaves / "test", "--farms", 3, "--out", "run", *SMALL]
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
