"""Real processes over real sockets."""

import json
import random
import resource
import shutil
import signal
import sys
import time

import pytest
from PIL import Image, ImageOps
from processes import QUICK, SMALL, free_address, until
from records import harvests, saved
from relay import Relay

from farmfed.server.checkpoint import RunFolder
from farmfed.server.stages.rounds.state import RoundsState
from farmfed.simulation.data.leaves import draw_folder


def summary_of(account):
    return json.loads((account.folder / "run" / "summary.json").read_text())


def test_invited_farms_make_the_simulations_model(machine, farms, simulated):
    coop = machine()
    address = free_address()
    accounts = {name: machine(name) for name in farms}
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": "nowhere"}
    clients = [accounts[n].client(farms[n], address, env=offline | {"FARM_INVITE": coop.invite(n)}) for n in farms]
    clients[0].says("Cannot reach")
    server = coop.server(address, *SMALL).succeeds()

    assert "Hard classes:" in server.log
    assert "Weights: farm-1" in server.log
    assert coop.model() == (simulated / "model.safetensors").read_bytes()
    for name, client in zip(farms, clients, strict=True):
        client.succeeds().says("of rounds left")
        assert accounts[name].model("farm-model") == coop.model()
        assert (accounts[name].folder / "farm-model" / "model.onnx").exists()
    # The search for classes follows other hashes under other keys, which takes a few kilobytes more or less.
    for name, farm in json.loads((simulated / "summary.json").read_text())["farms"].items():
        traffic = {key: pytest.approx(farm[key], rel=0.002) for key in ("bytes_up", "bytes_down")}
        assert summary_of(coop)["farms"][name] == farm | traffic


def test_a_server_killed_at_twenty_moments_ends_with_the_same_model(machine, farms, simulated):
    coop = machine()
    address = free_address()
    rng = random.Random(0)
    server = coop.server(address, *SMALL)
    clients = [coop.local_farm(name, data, address) for name, data in farms.items()]
    run = RunFolder(coop.folder / "run")
    seen = None

    def stage():
        state = run.load()
        return len(state.stages_done) + len(state.of(RoundsState).history) if state else 0

    # Four kills in the first solve, two in each round and six in the last solve, each once the farms are back at work.
    for life, place in enumerate([1] * 4 + sorted([2, 3, 4, 5, 6] * 2) + [8] * 6):
        until(lambda place=place: stage() >= place, lambda server=server: server.log)
        if place in (1, 8):
            goal = len(list(run.sums.glob("[!.]*"))) + rng.randint(1, 2)
            until(lambda goal=goal, place=place: len(list(run.sums.glob("[!.]*"))) >= goal or stage() > place)
        else:
            until(lambda seen=seen: all(c.log.count("Connected") > n for c, n in zip(clients, seen, strict=True)))
        time.sleep(rng.uniform(0, 0.01 if place in (1, 8) else 0.25))
        assert not run.has_results(), f"the run ended after {life} kills"
        server.send_signal(signal.SIGINT if life % 5 == 4 else signal.SIGKILL)
        server.wait(30)
        seen = [client.log.count("Connected") for client in clients]
        server = coop.server(address, *SMALL)
    server.succeeds()
    assert coop.model() == (simulated / "model.safetensors").read_bytes()
    for name, client in zip(farms, clients, strict=True):
        client.succeeds()
        assert coop.model(name) == coop.model()


def test_killed_farms_and_a_full_disk_change_nothing(machine, farms, simulated):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4_200_000, 4_200_000))

    coop = machine()
    address = free_address()
    server = coop.server(address, *SMALL, preexec_fn=little_room)
    clients = {name: coop.local_farm(name, data, address) for name, data in farms.items()}
    server.fails("Free some space. The run is saved")
    server = coop.server(address, *SMALL).says("Resuming")
    for name, moment in zip(farms, ("Round 2 of 5:", "Round 3 of 5:", "Round 5 of 5:"), strict=True):
        server.says(moment)
        clients[name].end()
        clients[name] = coop.local_farm(name, farms[name], address)
    server.succeeds()
    assert coop.model() == (simulated / "model.safetensors").read_bytes()


def test_farms_come_and_go(machine, farms, tmp_path):
    coop = machine()
    address = free_address()
    draw_folder(tmp_path / "late", {"RUST": 9, "unheard of": 2}, seed=7)
    server = coop.server(address, *SMALL, "--rounds", 20, "--patience", 3, "--grace", 1).says("Listening")
    clients = {name: coop.local_farm(name, data, address) for name, data in farms.items()}
    server.says("Starting")
    late = coop.local_farm("late", tmp_path / "late", address)
    server.says("Round 1 of 20:")
    clients["farm-2"].end()
    assert "unheard of" not in server.succeeds().log
    server.says("Leaving out farm-2: it is out of reach").says("Still without the model: farm-2")
    late.succeeds().says("Leaving out 2 photos of classes that this run lacks: unheard of")
    assert list(summary_of(coop)["rounds"][-1]["weights"]) == ["farm-1", "farm-3", "late"]

    finished = coop.model(), summary_of(coop)
    again = coop.server(address)
    coop.local_farm("farm-2", farms["farm-2"], address).succeeds()
    again.succeeds()
    assert (coop.model("farm-2"), summary_of(coop)) == finished


def test_a_transfer_resumes_where_the_link_broke(machine, farms):
    coop = machine()
    address = free_address()
    server = coop.server(address, "--farms", 1, *QUICK).says("Listening")
    with Relay(address, break_after=2_500_000) as relay:
        coop.client(farms["farm-1"], relay.address).succeeds().says("the link broke")
    server.succeeds()
    assert relay.breaks >= 2
    assert relay.bytes_down < summary_of(coop)["farms"].popitem()[1]["bytes_down"] + relay.breaks * 1_200_000
    assert b"healthy" not in relay.overheard


def test_a_standing_service_takes_part_season_after_season(machine, farms, tmp_path):
    coop = machine()
    farm = machine("farm")
    address = free_address()
    data = shutil.copytree(farms["farm-1"], tmp_path / "photos")
    service = farm.client(data, address, "--service", "--trust-server", "--invite", coop.invite("hill"))
    season = ["farm-server", "--listen", address, "--farms", 1, *QUICK]
    coop.start(*season).succeeds()
    draw_folder(tmp_path / "new", {"healthy": 5}, seed=9)
    for path in (tmp_path / "new" / "healthy").iterdir():
        ImageOps.invert(Image.open(path)).save(data / "healthy" / path.name)
    server = coop.start(*season, "--start-from", "runs/run-1").succeeds()
    service.says("This farm's photos have drifted: 5 of 5 new photos")
    assert "drifted" not in server.log

    first, second = (json.loads((coop.folder / f"runs/run-{n}/summary.json").read_text())["farms"] for n in (1, 2))
    assert second["hill"]["examples"] == first["hill"]["examples"] + 5
    assert first["hill"]["bytes_down"] - second["hill"]["bytes_down"] > 1_000_000
    kept = {path.read_bytes() for path in (farm.folder / "farm-model").glob("*.safetensors")}
    assert kept == {coop.model("runs/run-1"), coop.model("runs/run-2")}
    assert service.poll() is None


def test_servers_share_neither_a_folder_nor_a_port(machine):
    coop = machine()
    address = free_address()
    coop.server(address).says("Listening")
    coop.server(free_address()).fails("Another run is using run")
    coop.start("farm-server", "--listen", address).fails("the port is in use")


def test_a_finished_model_is_offered_again_and_the_status_says_whom_the_run_waits_for(machine, tmp_path):
    coop = machine()
    address = free_address()
    data = saved(harvests(), tmp_path / "records.csv")
    plan = ["--target", "harvest", "--farms", 1, "--network", "true", "--rounds", 10]
    server = coop.server(address, *plan)
    farm = coop.local_farm("hill", data, address)
    server.says("Round 1 of")
    farm.end()
    until(lambda: "waiting for hill (round" in coop.start("farm-server", "status").succeeds().output)
    coop.local_farm("hill", data, address).succeeds()
    server.succeeds()

    shutil.rmtree(coop.folder / "hill")
    shutil.rmtree(coop.folder / "home" / "cache")
    finished = coop.model(), summary_of(coop)
    again = coop.server(address)
    coop.local_farm("hill", data, address).succeeds()
    again.succeeds()
    assert (coop.model("hill"), summary_of(coop)) == finished
    coop.server(address, *plan, "--grace", 0).succeeds()
    coop.server(address, *plan, "--seed", 1).fails("never overwritten")


def test_a_standing_farm_sits_out_a_run_that_is_not_for_it(machine, farms):
    coop = machine()
    address = free_address()
    server = coop.server(address, "--target", "harvest", "--verbose")
    script = "import farmfed.cli.client as cli, farmfed.client.app as app; app.SECONDS_BETWEEN_RUNS = 0.1; cli.main()"
    service = coop.start(sys.executable, "-c", script, "--service", "--data", farms["farm-1"], "--server", address)
    server.says("Leaving out")
    coop.client(farms["farm-2"], address).fails("The plan is for tables")
    coop.client(farms["farm-2"], address).fails("The plan is for tables")
    assert (server.log.count("Leaving out"), server.log.count("Sending handshake to farm-1")) == (2, 1)
    server.end()
    coop.server(address, "--farms", 1, *QUICK).succeeds()
    service.says("The run is finished")
