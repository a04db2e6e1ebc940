"""A round's overhead: ten farms, each a process, and no training. Only the default recipe leaves weights out."""

import json
import os
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from harness import Bench, Command, bench, free_address, parser, show, summary

from farmfed.common.config.plan import Plan
from farmfed.common.model.network.pretrained import card_for, fresh_layers, pretrained_backbone

HERE = Path(__file__).parent
FARMS = 10
WARM_UP = 2
ROUNDS = 8


def pace(server: Command, line: str = "Round {} of") -> float:
    """Seconds a round."""
    server.await_line(line.format(WARM_UP))
    started = time.perf_counter()
    server.await_line(line.format(ROUNDS))
    seconds = (time.perf_counter() - started) / (ROUNDS - WARM_UP)
    server.finish()
    return seconds


def farmfed(here: Bench, *options: str) -> float:
    address = free_address()
    plan = ["--farms", FARMS, "--rounds", ROUNDS, "--solve", "false", *options]
    server = here.start("farm-server", "--listen", address, "--out", "run", *plan)
    server.await_line("Listening")
    for number in range(FARMS):
        here.start(sys.executable, HERE / "mock_farm.py", number, address)
    seconds = pace(server)
    if not all(one["kept"] and len(one["weights"]) == FARMS for one in summary(here.folder / "run")["rounds"]):
        sys.exit("A round was undone or lacked a farm, so the time means nothing.")
    return seconds


def flower_on_grpc(here: Bench) -> float:
    address = free_address()
    flower = (sys.executable, HERE / "rivals" / "flower.py")
    server = here.start(*flower, "server", address)
    server.await_line("Round 0 of")
    for _ in range(FARMS):
        here.start(*flower, "client", address)
    return pace(server)


def flower_on_ray(here: Bench) -> float:
    script = "import sys; from farmfed.simulation.offline import run_offline; sys.exit(run_offline(sys.argv[1:]))"
    os.environ.update(RAY_ADDRESS="local", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    return pace(here.start(sys.executable, "-c", script, sys.executable, HERE / "rivals" / "flower.py", "ray"))


def flare(here: Bench, python: Path) -> float:
    return pace(here.start(python, "-u", HERE / "rivals" / "flare.py"), "Round {} started")


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--flare", type=Path, metavar="PYTHON", help="of an environment that has nvflare")
    flare_python = options.parse_known_args()[0].flare
    weights = pretrained_backbone(Plan()) | fresh_layers(card_for(Plan(), ("healthy", "rust")))
    shapes = [array.shape for name, array in weights.items() if not name.startswith("readout.")]

    def timed(way: Callable[..., float], *arguments: object) -> float:
        with bench() as here:
            (here.folder / "job.json").write_text(json.dumps({"farms": FARMS, "rounds": ROUNDS, "shapes": shapes}))
            return way(here, *arguments)

    rivals = {"flower_on_grpc": timed(flower_on_grpc)}
    rivals |= {"flower_on_ray": timed(flower_on_ray)} if find_spec("ray") else {}
    rivals |= {"flare": timed(flare, flare_python)} if flare_python else {}
    show(**rivals)
    for layers in ("all", "upper"):
        for privacy in ("trusted-server", "masked"):
            seconds = timed(farmfed, "--layers", layers, "--privacy", privacy)
            show(layers=layers, privacy=privacy, seconds=seconds, times_less=min(rivals.values()) / seconds)


if __name__ == "__main__":
    main()
