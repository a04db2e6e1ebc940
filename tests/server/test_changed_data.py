"""Farms whose data changes while a run is under way."""

import json
import shutil

import numpy as np
import pytest
from processes import free_address
from records import harvests, saved
from virtual import stopping_at

from farmfed.common.data.images.catalogue import list_photos, read_photos
from farmfed.common.io.cache import Cache
from farmfed.common.model.file import load_model
from farmfed.field.evaluate import evaluate_cached

TRUSTED = {"privacy": "trusted-server", "recipe": "quick"}


def renamed(folder, to, **names):
    """Copy a farm's folder, with some of its class folders under other names."""
    for disease in folder.iterdir():
        shutil.copytree(disease, to / names.get(disease.name, disease.name))
    return to


@pytest.fixture
def swapped(farms, tmp_path):
    return farms | {"farm-1": renamed(farms["farm-1"], tmp_path / "swapped", rust="blight", blight="rust")}


def test_mended_labels_give_the_model_of_a_fresh_run(in_process, swapped, capsys):
    with pytest.raises(KeyboardInterrupt):
        in_process("run", {"farm-3": stopping_at("product", 8)}, folders=swapped, **TRUSTED)
    mended, _ = in_process("run", **TRUSTED)
    assert "The photos of farm-1 have changed, so the run starts over." in capsys.readouterr().err
    assert mended.to_bytes() == in_process("fresh", **TRUSTED)[0].to_bytes()


def test_under_masks_the_sums_before_and_after_differ_by_more_than_the_change(in_process, swapped, leaves, capsys):
    with pytest.raises(KeyboardInterrupt):
        in_process("run", {"farm-3": stopping_at("product", 8)}, folders=swapped, recipe="quick")
    model, _ = in_process("run", recipe="quick")
    assert "The photos of farm-1 have changed, so the run starts over." in capsys.readouterr().err
    exact, _ = in_process("fresh", recipe="quick")
    assert np.abs(model.readout.bias - exact.readout.bias).max() > 0.01, "the classes have secret weights"
    # Only ten photos are held out, so the test photos tell.
    accuracy = evaluate_cached(model, read_photos(list_photos(leaves / "test"), None), Cache()).accuracy
    assert accuracy > 0.9


def test_renamed_classes_are_agreed_on_again(in_process, farms, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        in_process("run", {"farm-3": stopping_at("product", 2)}, **TRUSTED)
    model, _ = in_process(
        "run", folders=farms | {"farm-1": renamed(farms["farm-1"], tmp_path / "new", rust="roya")}, **TRUSTED
    )
    assert {"roya", "rust"} <= set(model.card.classes)


def test_a_farm_with_none_of_the_runs_classes_is_not_counted_in_its_sums(in_process, farms, tmp_path, capsys):
    (tmp_path / "rare" / "smut").mkdir(parents=True)
    for photo in sorted((farms["farm-1"] / "rust").iterdir())[:4]:
        shutil.copy(photo, tmp_path / "rare" / "smut")
    _, summary = in_process("run", folders=farms | {"farm-1": tmp_path / "rare"}, recipe="quick", min_examples=1)
    assert "farm-1 cannot take part. It has none of the run's classes" in capsys.readouterr().err
    assert list(summary["farms"]) == ["farm-2", "farm-3"]


def test_a_farm_that_keeps_changing_cannot_hold_the_run_up(in_process, farms, swapped):
    for folders in (farms, swapped, farms, swapped):
        with pytest.raises(KeyboardInterrupt):
            in_process("run", {"farm-3": stopping_at("product", 3)}, folders=folders, **TRUSTED)
    _, summary = in_process("run", **TRUSTED)
    assert summary["distrusted"] == {"farm-1": "its photos keep changing"}


def test_unchanged_farms_are_not_asked_again_for_saved_sums(in_process):
    def products(out, kinds):
        in_process(out, {"farm-3": lambda request, reply: kinds.append(request["kind"]) or reply}, recipe="quick")
        return kinds.count("product")

    with pytest.raises(KeyboardInterrupt):
        in_process("run", {"farm-3": stopping_at("product", 8)}, recipe="quick")
    assert products("run", []) == products("whole", []) - 7


def test_a_farm_mends_its_units_while_a_network_trains(machine, tmp_path):
    coop = machine()
    address = free_address()
    sites = dict(list(harvests().groupby("site")))
    files = {site: saved(rows, tmp_path / f"{site}.csv") for site, rows in sites.items()}
    saved(sites["east"].assign(harvest=sites["east"].harvest * 100), files["east"])
    server = coop.server(address, "--target", "harvest", "--exclude", "site", "--network", "true", "--rounds", 12)
    clients = {site: coop.local_farm(site, file, address) for site, file in files.items()}
    server.says("Round 2 of 12")
    clients["east"].end()
    coop.local_farm("east", saved(sites["east"], files["east"]), address).succeeds()
    server.succeeds().says("The rows of east have changed, so the run starts over.")
    assert json.loads((coop.folder / "run" / "summary.json").read_text())["r2"] > 0.8
    assert load_model(coop.folder / "run").card.table.target.scale < 5
