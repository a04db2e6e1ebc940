"""The subcommands that train on one machine: `demo`, `simulate`, `study`, `report`, `offline` and `draw`."""

from argparse import REMAINDER, Namespace
from pathlib import Path

from ..common.config.plan import VIRTUAL_FARMS
from .parsing import (
    DATA,
    PHOTOS,
    Commands,
    add_layout_option,
    add_plan_options,
    add_verbose_option,
    plan_from,
    plan_options,
    positive,
)


def add_commands(commands: Commands) -> None:
    """Add this module's subcommands to `farmfed`."""
    demo = commands.add(_demo, "Run a real server and three farms on this machine")
    demo.add_argument("--data", type=Path, metavar="PATH", help=f"{PHOTOS} (default: drawn leaves)")

    simulate = commands.add(_simulate, "Share one set of photos or one table among virtual farms, and train")
    simulate.add_argument("--data", type=Path, required=True, metavar="PATH", help=DATA)
    simulate.add_argument("--test", type=Path, metavar="PATH", help="Score on these, not on held-out examples")
    partition = simulate.add_mutually_exclusive_group()
    partition.add_argument("--alpha", type=positive, default=1, help="Lower makes the farms less alike (default: 1)")
    partition.add_argument("--by", metavar="COLUMN", help="One farm for each value in this column")
    for parser in (demo, simulate):
        parser.add_argument("--out", type=Path, metavar="RUN", help="The run's folder (default: runs/run-N)")
        add_layout_option(parser)
    add_verbose_option(simulate)
    simulate.show_in_short_help("--data", "--test", "--alpha", "--by", "--out")
    add_plan_options(simulate, farms=VIRTUAL_FARMS)
    simulate.show_in_short_help("--verbose")

    study = commands.add(_study, "Run a grid of simulations on the same partitions, and compare them")
    study.add_argument("file", type=Path, metavar="FILE", help="A study in TOML, such as those in studies/")
    study.add_argument("--data", type=Path, metavar="PATH", help="In place of the file's data")
    study.add_argument("--test", type=Path, metavar="PATH", help="In place of the file's test")
    study.add_argument("--seeds", type=int, nargs="+", metavar="N", help="In place of the file's seeds")
    study.add_argument("--out", type=Path, metavar="DIR", help="The study's folder (default: runs/NAME-OF-FILE)")
    study.add_argument("--estimate", action="store_true", help="Only say how long it would take")
    study.add_argument("--ray", metavar="HOST:PORT", help="Spread the runs over this Ray cluster")
    study.show_in_short_help("--data", "--test", "--seeds", "--out", "--estimate")
    add_plan_options(study)

    report = commands.add(_report, "Write a run's report.html again")
    report.add_argument("folder", type=Path, metavar="RUN", help="The run's folder")

    offline = commands.add(_offline, "Run Flower's or Ray's own command with its calls to the outside turned off")
    offline.add_argument("program", choices=["flwr", "ray"], help="The command to run")
    offline.add_argument("words", nargs=REMAINDER, metavar="...", help="Its arguments, such as: run . --stream")

    draw = commands.add(_draw, "Draw leaves for three farms, to try a deployment without photos")
    draw.add_argument("folder", type=Path, metavar="FOLDER", help="Gets farm-1, farm-2 and farm-3")


def _demo(arguments: Namespace) -> None:
    from ..common.io.console import printable, say
    from ..common.model.onnx.inference import load_onnx_model
    from ..field.predict import predict
    from ..simulation.demo import demo

    with demo(arguments.data, arguments.layout, arguments.out) as (run, unseen):
        say("", "Diagnoses of photos that no farm had:")
        for file, answer in zip(unseen, predict(load_onnx_model(run), unseen), strict=True):
            print(printable(f"{file.parent.name}/{file.name}: {answer}"))
    say("", f"Diagnose more with: farmfed predict {run} PHOTO", f"Or in a browser: farmfed serve {run}")


def _simulate(arguments: Namespace) -> None:
    plan = plan_from(arguments)
    from ..simulation.simulate import simulate

    options = {key: getattr(arguments, key) for key in ("alpha", "by", "layout", "test", "out")}
    print(simulate(arguments.data, plan, **options))


def _study(arguments: Namespace) -> None:
    from ..simulation.study.design import load_study

    overrides = {key: value for key in ("data", "test", "seeds") if (value := getattr(arguments, key))}
    study = load_study(arguments.file, overrides, arguments.plan, plan_options(arguments))
    from ..common.io.console import printable
    from ..server.runs import DEFAULT_RUNS
    from ..simulation.study.runner import run_study

    out = arguments.out or DEFAULT_RUNS / arguments.file.stem
    for line in run_study(study, out, ray=arguments.ray, only_estimate=arguments.estimate):
        print(printable(line))


def _report(arguments: Namespace) -> None:
    from ..common.report.run import write_report
    from ..server.runs import read_summary

    print(write_report(arguments.folder, read_summary(arguments.folder)))


def _offline(arguments: Namespace) -> None:
    from ..simulation.offline import run_offline

    raise SystemExit(run_offline([arguments.program, *arguments.words]))


def _draw(arguments: Namespace) -> None:
    from ..common.io.console import say
    from ..simulation.data.leaves import draw_farms

    folders = draw_farms(arguments.folder)
    say("Farms that had no photos now have leaves that farmfed drew.")
    print(*folders.values(), sep="\n")
