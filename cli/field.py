"""The subcommands that use a finished model: `predict`, `evaluate`, `export` and `serve`."""

import json
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from ..common.errors import UserError
from . import tables
from .parsing import DATA, MODEL, Commands, add_layout_option

PAGE_PORT = 8000


def add_commands(commands: Commands) -> None:
    """Add this module's subcommands to `farmfed`."""
    predict = commands.add(_predict, "Diagnose photos, or predict a table's rows")
    evaluate = commands.add(_evaluate, "Score a model on labelled photos or rows")
    export = commands.add(_export, "Write one ONNX file that a field device can run")
    serve = commands.add(_serve, "Diagnose photos from a phone's browser")
    for parser in (predict, evaluate, export, serve):
        parser.add_argument("model", type=Path, metavar="MODEL", help=MODEL)
    for parser in (predict, evaluate):
        parser.add_argument("--json", action="store_true", help="Print JSON")

    predict.add_argument("paths", type=Path, nargs="+", metavar="PATH", help="Photos, folders of them, or one table")
    predict.add_argument(
        "--vary", metavar="COLUMN[=FROM:TO[:STEP]]", help="Predict each row over a range of one column"
    )
    predict.add_argument("--together", action="store_true", help="The photos are of one plant: give one answer")
    predict.add_argument("--csv", type=Path, metavar="FILE.csv", help="Write the answers to a spreadsheet")
    predict.add_argument("--heat-maps", type=Path, metavar="DIR", help="Write pictures of where the model looked")

    evaluate.add_argument("path", type=Path, metavar="PATH", help=DATA)
    add_layout_option(evaluate)

    export.add_argument("--out", type=Path, required=True, metavar="FILE.onnx", help="The file to write")
    export.add_argument("--int8", action="store_true", help="Store the weights in 8 bits, at under a third of the size")

    address = serve.add_mutually_exclusive_group()
    address.add_argument("--network", action="store_true", help="Open it to the farm's network, with a private link")
    address.add_argument("--listen", metavar="HOST:PORT", help=f"Where to listen (default: 127.0.0.1:{PAGE_PORT})")
    serve.add_argument("--new-link", action="store_true", help="Make a new private link, and end the old one")


def _predict(arguments: Namespace) -> None:
    from ..common.model.file import is_for_tables

    for path in arguments.paths:
        tables.require_csv(path, arguments.csv)
    if is_for_tables(arguments.model):
        tables.predict(arguments)
    else:
        _diagnose(arguments)


def _diagnose(arguments: Namespace) -> None:
    from ..common.io.console import printable, progress, say
    from ..common.io.files import refuse_writing_inside, write_atomically
    from ..common.model.onnx.inference import load_onnx_model
    from ..field.heat import heat_map_writer
    from ..field.predict import Diagnosis, closing_lines, combine_diagnoses, diagnosis_rows, photo_files, predict

    if arguments.vary:
        raise UserError(f"--vary is for tables, and {arguments.model} is a model for photos.")
    for path in arguments.paths:
        if arguments.heat_maps:
            refuse_writing_inside(path, arguments.heat_maps, "--heat-maps")
    files = photo_files(arguments.paths)
    model = load_onnx_model(arguments.model)
    write_heat_map = heat_map_writer(files, arguments.heat_maps) if arguments.heat_maps else None
    answers = []
    with progress("Diagnosing") as on_progress:
        for answer in predict(model, files, write_heat_map):
            answers.append(answer)
            on_progress(len(answers) / len(files))

    diagnoses = [answer for answer in answers if isinstance(answer, Diagnosis)]
    together = combine_diagnoses(diagnoses, model.card) if arguments.together and diagnoses else None
    if arguments.json:
        photos = [{"file": answer.file} | asdict(answer) for answer in answers]
        print(json.dumps(asdict(together) | {"photos": photos} if together else photos, indent=1))
    else:
        lines = [] if arguments.csv else [f"{answer.file}: {answer}" for answer in answers]
        if together:
            lines.append(f"Together: {together}")
        for line in lines:
            print(printable(line))
    if not diagnoses:
        raise UserError("No photo could be read.")
    if arguments.csv:
        from ..common.data.tables.cells import csv_bytes

        write_atomically(arguments.csv, csv_bytes(diagnosis_rows(answers, model.card)))
    if len(answers) > 1 and not together:
        say(*closing_lines(answers))


def _evaluate(arguments: Namespace) -> None:
    from ..common.model.file import is_for_tables

    if is_for_tables(arguments.model):
        return tables.evaluate(arguments)
    from ..common.data.images.catalogue import list_photos, read_photos
    from ..common.model.onnx.inference import load_onnx_model
    from ..field.evaluate import evaluate

    model = load_onnx_model(arguments.model)
    scores = evaluate(model, read_photos(list_photos(arguments.path, arguments.layout).for_testing(), None))
    return tables.show_scores(scores, "photo", as_json=arguments.json)


def _export(arguments: Namespace) -> None:
    from ..field.export import export

    export(arguments.model, arguments.out, int8=arguments.int8)
    print(arguments.out)


def _serve(arguments: Namespace) -> None:
    from ..common.protocol.link import parse_address
    from ..field.serve import serve

    address = parse_address(arguments.listen or ("0.0.0.0" if arguments.network else "127.0.0.1"), PAGE_PORT)
    serve(arguments.model, address, new_link=arguments.new_link)
