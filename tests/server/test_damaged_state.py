"""A run whose stored files are damaged. What can be made again is, and the rest is refused by name."""

import shutil

import numpy as np
import pytest
from damage import punch_hole
from processes import SMALL, free_address
from virtual import stopping_at

from farmfed.common.errors import UserError

TRUSTED = {"privacy": "trusted-server", "rounds": 2}


def interrupted(in_process, kind, count, **keys):
    with pytest.raises(KeyboardInterrupt):
        in_process("run", {"farm-3": stopping_at(kind, count)}, **keys)


@pytest.mark.parametrize(
    ("stop", "files", "said"),
    [
        (("product", 4), "sums/*", "so that sum is taken again"),
        (("update", 2), "models/*", "is missing or damaged, so the run starts over"),
        (("update", 1), "farms/*/round-*.note", "so the farm goes on without it"),
    ],
    ids=["saved sums", "the server's patches", "the farms' notes"],
)
def test_damaged_work_is_done_again(in_process, tmp_path, capsys, stop, files, said):
    interrupted(in_process, *stop, **TRUSTED)
    for file in (tmp_path / "run" / "state").glob(files):
        punch_hole(file)
    model, _ = in_process("run", **TRUSTED)
    assert said in capsys.readouterr().err
    assert model.to_bytes() == in_process("calm", **TRUSTED)[0].to_bytes()


def test_a_farm_that_has_lost_its_ledger_blurs_its_sums(in_process, tmp_path, capsys):
    interrupted(in_process, "product", 4, recipe="quick")
    for ledger in (tmp_path / "run" / "state").glob("farms/*/ledger.json"):
        punch_hole(ledger)
    model, _ = in_process("run", recipe="quick")
    assert "so this farm makes a new key" in capsys.readouterr().err
    assert np.abs(model.readout.bias - 0.25).max() > 0.01


def test_a_hole_in_the_checkpoints_arrays_is_refused_by_name(in_process, tmp_path):
    interrupted(in_process, "update", 2, **TRUSTED)
    punch_hole(tmp_path / "run" / "state" / "checkpoint.safetensors")
    with pytest.raises(UserError, match=r"checkpoint\.safetensors is damaged \(it does not match its checksum"):
        in_process("run", **TRUSTED)


def test_a_farms_damaged_or_cleared_cache_changes_nothing(machine, farms, simulated):
    coop = machine()
    address = free_address()
    accounts = {name: machine(name) for name in farms}
    codes = {name: coop.invite(name) for name in farms}
    server = coop.server(address, *SMALL)
    clients = {name: accounts[name].client(farms[name], address, "--invite", codes[name]) for name in farms}

    server.says("Round 1 of 5:")
    shutil.rmtree(accounts["farm-1"].folder / "home" / "cache", ignore_errors=True)
    server.says("Round 2 of 5:")
    clients["farm-2"].end()
    home = accounts["farm-2"].folder / "home"
    for file in (*home.glob("cache/models/*"), *home.glob("cache/photos-*"), *home.glob("data/farms/*/secagg-*")):
        for at in (0.3, 0.6, 0.9):
            punch_hole(file, at=at)
    clients["farm-2"] = accounts["farm-2"].client(farms["farm-2"], address)

    server.succeeds()
    for name, client in clients.items():
        client.succeeds()
        assert accounts[name].model("farm-model") == (simulated / "model.safetensors").read_bytes()
