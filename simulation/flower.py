"""Run a simulation as a Flower app, for `flwr run .`: the same run, with the farms on Ray's workers."""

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
from ..common.parallel import result_of
from ..server.checkpoint import RunFolder
from ..server.transport.client_manager import ClientManager
from .data.source import PartitionedData, Source
from .null_crypto import NullCryptography
from .simulate import partition_data, run_simulation
from .transport import VirtualClientManager, VirtualFarm, virtual_client

RunConfigItems = tuple[tuple[str, object], ...]
"""The items of Flower's run config, as a tuple so that they can key a cache."""

FARMS_AT_ONCE = 32
SECONDS_FOR_NODES = 60


class _FarmOnNode(Client):
    """The server's end of a farm on a Flower node. Any node can play any farm, so each message says which."""

    def __init__(self, proxy: GridClientProxy, farm_config: dict[str, str | int]) -> None:
        self._proxy = proxy
        self._farm_config = farm_config

    def fit(self, ins: FitIns) -> FitRes:
        return self._proxy.fit(replace(ins, config=ins.config | self._farm_config), None, None)


class _NodeClientManager(VirtualClientManager):
    """Lets the virtual farms work side by side, since they are in other processes."""

    def each[ResultT](self, work: Callable[[str], ResultT], farms: Sequence[str]) -> Iterator[ResultT]:
        with ThreadPoolExecutor(FARMS_AT_ONCE) as pool:
            yield from map(result_of, [pool.submit(work, farm) for farm in farms])


class _AnyFarm(Client):
    """A node's client, which plays whichever farm the message names."""

    def __init__(self, config: RunConfigItems) -> None:
        self._config = config

    def fit(self, ins: FitIns) -> FitRes:
        farm = str(ins.config["farm"])
        folder, tasks = _partitioned_tasks(self._config, int(ins.config["farms"]), str(ins.config["run"]))
        return virtual_client(farm, tasks[farm], folder, NullCryptography(), no_progress, forgetful=True).fit(ins)


def _settings(config: RunConfigItems, farms: int) -> tuple[Source, Plan, Path | None]:
    """Read the data's source, the plan and the run's folder from Flower's run config."""
    given = {key: str(value) for key, value in config if value != ""}
    paths = {key: Path(given.pop(key)) for key in ("data", "test", "plan", "out") if key in given}
    if "data" not in paths:
        raise UserError("""Say where the data is: --run-config "data='/full/path/to/images'".""")
    source = Source(paths["data"], paths.get("test"), float(given.pop("alpha", 1)), given.pop("by", None))
    return source, load_plan(paths.get("plan"), given, defaults={"farms": farms}), paths.get("out")


@lru_cache(1)
def _partitioned_tasks(config: RunConfigItems, farms: int, run: str) -> tuple[RunFolder, dict[str, Task]]:
    """Return the run's folder and each farm's task. The cache makes each of Ray's workers partition the data once."""
    source, plan, _ = _settings(config, farms)
    folder = RunFolder(Path(run))
    with log_to(None):
        return folder, partition_data(source, plan).tasks(folder.virtual_farms)


def _wait_for_nodes(grid: Grid) -> list[int]:
    """Return the nodes' ids once they stop changing. Nodes register one by one while this app starts."""
    nodes = []
    deadline = time.monotonic() + SECONDS_FOR_NODES
    while (registered := sorted(grid.get_node_ids())) != nodes or not registered:
        if time.monotonic() > deadline:
            raise UserError("Flower's simulation started no nodes.")
        nodes = registered
        time.sleep(1)
    return nodes


server_app = ServerApp()
client_app = ClientApp(client_fn=lambda context: _AnyFarm(tuple(context.run_config.items())))


@server_app.main()
def main(grid: Grid, context: Context) -> None:
    """Run the simulation that Flower's run config describes, by default with one farm for each node."""
    nodes = _wait_for_nodes(grid)

    def on_nodes(partitioned: PartitionedData, folder: RunFolder) -> ClientManager:
        clients = _NodeClientManager({}, folder)
        for place, farm in enumerate(partitioned.examples_by_farm):
            proxy = GridClientProxy(nodes[place % len(nodes)], grid, context.run_id)
            farm_config = {"farm": farm, "farms": len(nodes), "run": str(folder.path.resolve())}
            clients.farms[farm] = VirtualFarm(farm, _FarmOnNode(proxy, farm_config))
        return clients

    try:
        run_simulation(*_settings(tuple(context.run_config.items()), len(nodes)), on_nodes)
    except UserError as error:
        say(str(error))
        raise
