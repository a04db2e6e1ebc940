"""The containers' own commands, as plain processes with each mount mapped to a folder."""

import os
import re

import yaml
from processes import free_address, until
from repository import ROOT

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
SETTINGS = {"FARMFED_UID": str(os.getuid()), "FARMFED_RECIPE": "quick"}


def test_compose_up_leaves_the_model_on_the_host(machine):
    host = machine("host")
    address = free_address()

    def start(service, command=None, *more):
        mounts = {"/volumes": host.folder / "volumes"}
        for source, target, *_ in (volume.split(":") for volume in SERVICES[service]["volumes"]):
            mounts[target] = host.folder / (source if source.startswith("./") else f"volumes/{source}")
            mounts[target].mkdir(parents=True, exist_ok=True)

        def on_host(word):
            word = re.sub(r"\$\{(\w+):-\w+}", lambda match: SETTINGS[match[1]], word).replace("$$", "$")
            word = re.sub(r"(?<![\w/])/[a-z]+", lambda match: str(mounts[match[0]]), word)
            return word.replace("server:8080", address)

        container = machine(f"host/{mounts.get('/results', host.folder).relative_to(host.folder)}")
        words = map(on_host, command or SERVICES[service]["command"])
        return container.start(*words, *more, env={"FARMFED_HOME": str(mounts.get("/state", "unused"))})

    def is_healthy(service):
        return start(service, SERVICES[service]["healthcheck"]["test"][1:]).wait(60) == 0

    start("permissions").succeeds()
    start("setup").succeeds()
    assert not is_healthy("server")
    server = start("server", None, "--listen", address)
    until(lambda: is_healthy("server"), lambda: server.log)
    farms = {name: start(name) for name in ("farm-1", "farm-2", "farm-3")}
    server.succeeds()
    for name, farm in farms.items():
        farm.succeeds()
        assert is_healthy(name)
        assert host.model(f"results/{name}") == host.model("results/runs/run-1")
