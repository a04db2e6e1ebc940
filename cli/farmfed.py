"""farmfed"""

import json
import shutil
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

from .parsing import Parser, add_plan_options, command_parser, plan_from, positive, run_command

PHOTO_FOLDER = "A folder with one folder of photos for each disease"


def main() -> None:
    parser = command_parser("farmfed", "Try federated training on one machine, and use the models that it makes.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(run: Callable[[Namespace], None], purpose: str) -> Parser:
        added = commands.add_parser(run.__name__.lstrip("_"), help=purpose, description=purpose)
        added.set_defaults(run=run)
        return added

    demo = command(_demo, "Run a real server and three farms on this machine")
    demo.add_argument("--data", type=Path, metavar="PATH", help=f"{PHOTO_FOLDER} (default: drawn leaves)")

    simulate = command(_simulate, "Share one folder of photos among virtual farms, and train")
    simulate.add_argument("--data", type=Path, required=True, metavar="PATH", help=PHOTO_FOLDER)
    simulate.add_argument("--test", type=Path, metavar="PATH", help="Score on this folder, not on held-out photos")
    simulate.add_argument("--alpha", type=positive, default=1, help="Lower makes the farms less alike (default: 1)")
    for trains in (demo, simulate):
        trains.add_argument("--out", type=Path, metavar="RUN", help="The run's folder (default: runs/run-N)")
    add_plan_options(simulate, farms=10)

    predict = command(_predict, "Diagnose photos")
    evaluate = command(_evaluate, "Score a model on labelled photos")
    for uses in (predict, evaluate):
        uses.add_argument("model", type=Path, metavar="MODEL", help="A run's folder or a model file")
        uses.add_argument("--json", action="store_true", help="Print JSON")
    predict.add_argument("paths", type=Path, nargs="+", metavar="PATH", help="Photos, or folders of them")
    evaluate.add_argument("path", type=Path, metavar="PATH", help=PHOTO_FOLDER)

    draw = command(_draw, "Draw leaves for three farms, to try a deployment without photos")
    draw.add_argument("folder", type=Path, metavar="FOLDER", help="Gets farm-1, farm-2 and farm-3")

    cache = command(_cache, "Show the cache's place and size")
    cache.add_argument("--clear", action="store_true", help="Empty it; models and invitations are not in it")
    run_command(parser)


def _demo(arguments: Namespace) -> None:
    from ..common.console import say
    from ..simulation.demo import demo

    with demo(arguments.data, arguments.out) as (run, unseen):
        say("", "Diagnoses of photos that no farm had:")
        _diagnose(run, unseen, as_json=False, shown=lambda file: "/".join(Path(file).parts[-2:]))
    say("", f"Diagnose more with: farmfed predict {run} PHOTO")


def _simulate(arguments: Namespace) -> None:
    plan = plan_from(arguments)
    from ..simulation.simulate import simulate

    print(simulate(arguments.data, plan, alpha=arguments.alpha, test=arguments.test, out=arguments.out))


def _predict(arguments: Namespace) -> None:
    _diagnose(arguments.model, arguments.paths, as_json=arguments.json)


def _diagnose(model_path: Path, paths: Sequence[Path], *, as_json: bool, shown: Callable[[str], str] = str) -> None:
    from ..common.console import printable, progress
    from ..common.errors import UserError
    from ..common.model.file import load_model
    from ..field.predict import Diagnosis, photo_files, predict

    model, files, answers = load_model(model_path), photo_files(paths), []
    with progress("Diagnosing") as report:
        for answer in predict(model, files):
            answers.append(answer)
            report(len(answers) / len(files))
    if as_json:
        print(json.dumps([asdict(answer) for answer in answers], indent=1))
    else:
        for answer in answers:
            if isinstance(answer, Diagnosis):
                verdict = f"{'' if answer.sure else 'not sure, perhaps '}{answer.label} ({answer.confidence:.0%})"
            else:
                verdict = f"skipped, {answer.error}"
            print(printable(f"{shown(answer.file)}: {verdict}"))
    if not any(isinstance(answer, Diagnosis) for answer in answers):
        raise UserError("No photo could be read.")


def _evaluate(arguments: Namespace) -> None:
    from ..common.console import printable
    from ..common.model.file import load_model
    from ..common.photos.catalogue import read_photos

    model, photos = load_model(arguments.model), read_photos(arguments.path, None)
    from ..field.evaluate import evaluate

    scores = evaluate(model, photos)
    if arguments.json:
        print(json.dumps(scores.model_dump(), indent=1))
    else:
        print(scores, *(printable(f"  F1 {f1:.3f}  {name}") for name, f1 in scores.per_class_f1.items()), sep="\n")


def _draw(arguments: Namespace) -> None:
    from ..common.console import say
    from ..simulation.leaves import draw_farms

    folders = draw_farms(arguments.folder)
    say("Farms that had no photos now have leaves that farmfed drew.")
    print(*folders.values(), sep="\n")


def _cache(arguments: Namespace) -> None:
    from ..common.cache import cache_limit
    from ..common.files import cache_home

    if arguments.clear and cache_home().exists():
        shutil.rmtree(cache_home())
    size = sum(path.stat().st_size for path in cache_home().rglob("*") if path.is_file())
    print(f"{cache_home()}: {size / 1e9:.2f} GB of at most {cache_limit() / 1e9:g} GB")


if __name__ == "__main__":
    main()
