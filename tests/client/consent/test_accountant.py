"""A farm's privacy accountant, across runs."""

import json
import shutil

from processes import SMALL, free_address

from farmfed.simulation.data.leaves import DISEASES


def test_the_accountant_keeps_a_farms_total_and_its_ceiling(machine, farms, tmp_path):
    coop = machine()
    address = free_address()
    data = shutil.copytree(farms["farm-1"], tmp_path / "photos")
    plain = ["farm-server", "--listen", address, "--farms", 1, *SMALL[:4]]
    private_run = [*plain, "--epsilon", 3, "--classes", *DISEASES]
    server = coop.start(*private_run)
    coop.client(data, address, "--max-epsilon", 4).succeeds().says("has spent epsilon 3.00 of at most 4")
    server.succeeds()
    answer, *_ = json.loads(coop.start("farmfed", "predict", "farm-model", data, "--json").succeeds().output)
    assert (answer["sure"], answer["doubt"]) == (False, "unchecked")

    moved = data.rename(tmp_path / "moved")
    for command, refusal in ((private_run, "past its ceiling"), (plain, "The plan has no epsilon")):
        server = coop.start(*command)
        coop.client(moved, address).fails(refusal)
        server.end()
