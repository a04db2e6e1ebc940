"""The Python API, as the manual shows it."""

import json
import re
import shutil

import numpy as np
import pytest
from flwr.common import Code, FitIns, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from PIL import Image
from processes import LIGHT, QUICK, free_address
from records import harvests, saved
from repository import ROOT

from farmfed.api import UserError, load_model, runs, simulate
from farmfed.common.config import plugins
from farmfed.simulation.transport import VirtualFarm

PAGE = (ROOT / "docs" / "python.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.S)


def test_the_manuals_examples(leaves, monkeypatch):
    load_plan = runs.load_plan
    monkeypatch.setattr(runs, "load_plan", lambda file, keys, **more: load_plan(file, LIGHT | keys, **more))
    shutil.copytree(leaves / "train", "images")
    shutil.copytree(leaves / "test", "test-images")
    shutil.copy(min(leaves.glob("train/rust/*")), "leaf.jpg")
    saved(harvests().rename(columns={"harvest": "yield"}), "records.csv")
    photos, used, table, flower, client, strategy = names = [{} for _ in EXAMPLES]
    try:
        for example, own in zip(EXAMPLES, names, strict=True):
            exec(example, own)
    finally:
        plugins.registered.clear()

    assert photos["run"].summary["accuracy"] > 0.9
    assert used["answer"]["label"] == "rust"
    assert len(load_model(table["run"]).predict("records.csv")) == 300

    reply = client["Farm"]().to_client().fit(FitIns(flower["strategy"].initial_parameters, {}))
    poor = FitRes(Status(Code.OK, ""), ndarrays_to_parameters([np.zeros(4)]), 120, {"per_class_f1": '{"rust": 0.1}'})
    mean, _ = flower["strategy"].aggregate_fit(4, [(VirtualFarm("a", None), reply), (VirtualFarm("b", None), poor)], [])
    assert 0.55 < parameters_to_ndarrays(mean)[0][0] < 0.7

    summary = strategy["rooted"].summary
    roots = np.sqrt([farm["examples"] for farm in summary["farms"].values()])
    assert list(summary["rounds"][0]["weights"].values()) == pytest.approx(roots / roots.sum(), abs=0.02)


def test_python_answers_as_the_command_does(machine, simulated, leaves):
    paths = [leaves / "test" / "rust", simulated / "summary.json"]
    printed = machine().start("farmfed", "predict", simulated, *paths, "--json").succeeds().output
    assert load_model(simulated).predict(*paths) == json.loads(printed)


def test_a_photo_in_memory_is_turned_upright(simulated, leaves, tmp_path):
    model = load_model(simulated)
    pixels = np.asarray(Image.open(min(leaves.glob("test/rust/*"))))
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save(tmp_path / "turned.png", exif=exif)
    with Image.open(tmp_path / "turned.png") as turned:
        assert model.diagnose(turned) == model.diagnose(pixels) != model.diagnose(np.rot90(pixels))
        assert turned.getexif()[0x0112] == 6


def test_mistakes_are_named(simulated, leaves):
    with pytest.raises(UserError, match=r"did you mean 'rounds'"):
        simulate(leaves / "train", round=3)
    with pytest.raises(UserError, match="one of adaclass, fedavg"):
        simulate(leaves / "train", strategy="unheard-of")
    with pytest.raises(UserError, match="RGB bytes"):
        load_model(simulated).diagnose(np.zeros((64, 64, 3)))


def test_a_strategy_from_a_package_needs_that_package_on_every_farm(machine, farms, tmp_path):
    (info := tmp_path / "site" / "mine-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[farmfed.strategies]\nsquare-root = my_package:SquareRoot\n")
    (tmp_path / "site" / "my_package.py").write_text(EXAMPLES[-1].partition("\nadd_strategy(")[0])
    coop = machine()
    address = free_address()
    installed = {"PYTHONPATH": str(tmp_path / "site")}
    plan = [*QUICK[:4], "--farms", 1, "--rounds", 1, "--strategy", "square-root"]
    coop.server(address, *plan).fails("it must be one of adaclass")
    server = coop.server(address, *plan, env=installed)
    data = next(iter(farms.values()))
    coop.local_farm("without", data, address).fails("square-root is not installed on this farm")
    coop.client(data, address, "--name", "with", env=installed).succeeds()
    server.succeeds().says("Weights: with 1.000")
