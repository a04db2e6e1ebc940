"""farmfed demo, simulate and draw"""

from argparse import Namespace
from pathlib import Path

from .parsing import PHOTOS, Commands, add_layout_option, add_plan_options, plan_from, positive


def add_commands(commands: Commands) -> None:
    demo = commands.add(_demo, "Run a real server and three farms on this machine")
    demo.add_argument("--data", type=Path, metavar="PATH", help=f"{PHOTOS} (default: drawn leaves)")

    simulate = commands.add(_simulate, "Share one set of photos among virtual farms, and train")
    simulate.add_argument("--data", type=Path, required=True, metavar="PATH", help=PHOTOS)
    simulate.add_argument("--test", type=Path, metavar="PATH", help="Score on these, not on held-out photos")
    sharing = simulate.add_mutually_exclusive_group()
    sharing.add_argument("--alpha", type=positive, default=1, help="Lower makes the farms less alike (default: 1)")
    sharing.add_argument("--by", metavar="COLUMN", help="One farm for each value in this column of the manifest")
    for trains in (demo, simulate):
        trains.add_argument("--out", type=Path, metavar="RUN", help="The run's folder (default: runs/run-N)")
        add_layout_option(trains)
    add_plan_options(simulate, farms=10)

    draw = commands.add(_draw, "Draw leaves for three farms, to try a deployment without photos")
    draw.add_argument("folder", type=Path, metavar="FOLDER", help="Gets farm-1, farm-2 and farm-3")


def _demo(arguments: Namespace) -> None:
    from ..common.console import printable, say
    from ..common.model.fast import load_fast
    from ..field.predict import predict
    from ..simulation.demo import demo

    with demo(arguments.data, arguments.layout, arguments.out) as (run, unseen):
        say("", "Diagnoses of photos that no farm had:")
        for file, answer in zip(unseen, predict(load_fast(run), unseen), strict=True):
            print(printable(f"{file.parent.name}/{file.name}: {answer}"))
    say("", f"Diagnose more with: farmfed predict {run} PHOTO", f"Or in a browser: farmfed serve {run}")


def _simulate(arguments: Namespace) -> None:
    plan = plan_from(arguments)
    from ..simulation.simulate import simulate

    options = {key: getattr(arguments, key) for key in ("alpha", "by", "layout", "test", "out")}
    print(simulate(arguments.data, plan, **options))


def _draw(arguments: Namespace) -> None:
    from ..common.console import say
    from ..simulation.leaves import draw_farms

    folders = draw_farms(arguments.folder)
    say("Farms that had no photos now have leaves that farmfed drew.")
    print(*folders.values(), sep="\n")
