"""The server under many farms, each on its own TLS connection. They are mocks, so that one machine can play all."""

import os
from concurrent.futures import ThreadPoolExecutor

from harness import bench, free_address, parser, show, summary
from mock_farm import play

from farmfed.common.model.patches import PatchStore
from farmfed.simulation.transport import SharedPatches


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--farms", type=int, default=100)
    options.add_argument("--rounding", default=2, help="0 sends every weight as float32")
    arguments, plan_options = options.parse_known_args()
    farms = arguments.farms
    rounding = arguments.rounding
    with bench() as here:
        address = free_address()
        os.environ["FARMFED_HOME"] = str(here.folder / "home")
        plan = ["--farms", farms, "--rounds", 2, "--layers", "all", "--rounding", rounding, *plan_options]
        server = here.start("farm-server", "--listen", address, "--out", "run", *plan)
        server.await_line("Listening")
        patches = PatchStore(here.folder / "run" / "state" / "models")
        with ThreadPoolExecutor(farms) as pool:
            played = [
                pool.submit(play, n, address, SharedPatches(patches), here.folder / f"farm-{n}") for n in range(farms)
            ]
            server.finish()
        show(
            farms=farms,
            rounding=rounding,
            weighed_in_last_round=len(summary(here.folder / "run")["rounds"][-1]["weights"]),
            got_the_model=sum(farm.result() for farm in played),
            server_gigabytes=server.peak_gigabytes,
            seconds=server.seconds,
        )


if __name__ == "__main__":
    main()
