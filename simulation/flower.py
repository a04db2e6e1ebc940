"""farmfed as a Flower app, for `flwr run .`: the same run, with the farms on Ray's workers."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from flwr.app import Context
from flwr.client import Client
from flwr.clientapp import ClientApp
from flwr.common import FitIns, FitRes
from flwr.server.compat.grid_client_proxy import GridClientProxy
from flwr.serverapp import Grid, ServerApp

from ..client.task import Task
from ..common.config.plan import Plan
from ..common.config.plan_file import load_plan
from ..common.errors import UserError
from ..common.io.console import log_to, no_progress, say
from ..server.checkpoint import RunFolder
from ..server.transport.client_manager import ClientManager, Result
from .null_crypto import NullCryptography
from .simulate import partition_data, run_simulation
from .source import PartitionedData, Source
from .transport import VirtualClientManager, VirtualFarm, virtual_client

Config = tuple[tuple[str, object], ...]

FARMS_AT_ONCE = 32
SECONDS_FOR_NODES = 60


class _OnNode(Client):
    """Any node can play any farm, so each message says which."""

    def __init__(self, proxy: GridClientProxy, address: dict[str, str | int]) -> None:
        self._proxy = proxy
        self._address = address

    def fit(self, ins: FitIns) -> FitRes:
        return self._proxy.fit(replace(ins, config=ins.config | self._address), None, None)


class _NodeRoster(VirtualClientManager):
    def each(self, work: Callable[[str], Result], farms: Sequence[str]) -> Iterator[Result]:
        with ThreadPoolExecutor(FARMS_AT_ONCE) as pool:
            yield from pool.map(work, farms)


class _AnyFarm(Client):
    def __init__(self, config: Config) -> None:
        self._config = config

    def fit(self, ins: FitIns) -> FitRes:
        farm = str(ins.config["farm"])
        folder, tasks = _dealt(self._config, int(ins.config["farms"]), str(ins.config["run"]))
        return virtual_client(farm, tasks[farm], folder, NullCryptography(), no_progress, forgetful=True).fit(ins)


def _settings(config: Config, farms: int) -> tuple[Source, Plan, Path | None]:
    given = {key: str(value) for key, value in config if value != ""}
    paths = {key: Path(given.pop(key)) for key in ("data", "test", "plan", "out") if key in given}
    if "data" not in paths:
        raise UserError("""Say where the data is: --run-config "data='/full/path/to/images'".""")
    source = Source(paths["data"], paths.get("test"), float(given.pop("alpha", 1)), given.pop("by", None))
    return source, load_plan(paths.get("plan"), given, defaults={"farms": farms}), paths.get("out")


@lru_cache(1)
def _dealt(config: Config, farms: int, run: str) -> tuple[RunFolder, dict[str, Task]]:
    """Once for each of Ray's workers."""
    source, plan, _ = _settings(config, farms)
    folder = RunFolder(Path(run))
    with log_to(None):
        return folder, partition_data(source, plan).tasks(folder.virtual_farms)


def _nodes(grid: Grid) -> list[int]:
    """They register one by one, beside the start of this app."""
    nodes, deadline = [], time.monotonic() + SECONDS_FOR_NODES
    while (found := sorted(grid.get_node_ids())) != nodes or not found:
        if time.monotonic() > deadline:
            raise UserError("Flower's simulation started no nodes.")
        nodes = found
        time.sleep(1)
    return nodes


server_app = ServerApp()
client_app = ClientApp(client_fn=lambda context: _AnyFarm(tuple(context.run_config.items())))


@server_app.main()
def main(grid: Grid, context: Context) -> None:
    nodes = _nodes(grid)

    def on_nodes(deal: PartitionedData, folder: RunFolder) -> ClientManager:
        clients = _NodeRoster({}, folder)
        for place, farm in enumerate(deal.holdings):
            proxy = GridClientProxy(nodes[place % len(nodes)], grid, context.run_id)
            address = {"farm": farm, "farms": len(nodes), "run": str(folder.path.resolve())}
            clients.farms[farm] = VirtualFarm(farm, _OnNode(proxy, address))
        return clients

    try:
        run_simulation(*_settings(tuple(context.run_config.items()), len(nodes)), on_nodes)
    except UserError as error:
        say(str(error))
        raise
