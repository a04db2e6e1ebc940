"""What `check`, `predict` and `evaluate` do with a table, and how they print rows and scores."""

import json
import re
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..common.errors import UserError

if TYPE_CHECKING:
    from ..common.metrics.scores import RegressionScores, Scores


def check(arguments: Namespace) -> None:
    """Print what a table's columns hold, and its faults."""
    from ..client.tools.check_table import check_table, table_lines
    from ..common.data.tables.table import read_table
    from ..common.io.console import printable

    findings = check_table(read_table(arguments.path))
    print(json.dumps(findings, indent=1) if arguments.json else "\n".join(map(printable, table_lines(findings))))


def predict(arguments: Namespace) -> None:
    """Predict the rows of one table, or each row over a range of one column with `--vary`."""
    from ..common.model.file import load_model
    from ..field.tables import predict_rows, read_inputs, what_if

    if len(arguments.paths) > 1 or arguments.together or arguments.heat_maps:
        raise UserError(f"{arguments.model} is a model for tables. Give one table, without --together or --heat-maps.")
    refuse_overwriting(arguments.csv)
    model = load_model(arguments.model)
    table = read_inputs(model.card.columns, arguments.paths[0])
    show_predictions(what_if(model, table, arguments.vary) if arguments.vary else predict_rows(model, table), arguments)


def evaluate(arguments: Namespace) -> None:
    """Print a model's scores on the rows of a table."""
    from ..common.model.file import load_model
    from ..field.tables import evaluate_rows, read_inputs

    model = load_model(arguments.model)
    show_scores(evaluate_rows(model, read_inputs(model.card.columns, arguments.path)), "row", as_json=arguments.json)


def require_csv(data: Path, out: Path | None) -> None:
    """Raise a UserError if `out`, the value of `--csv`, is not a CSV file's name outside the `data`."""
    from ..common.io.files import refuse_writing_inside, require_suffix

    if out:
        refuse_writing_inside(data, out, "--csv")
        require_suffix(out, ".csv")


def refuse_overwriting(out: Path | None) -> None:
    """Raise a UserError if `out`, the value of `--csv`, holds anything but a table's earlier predictions."""
    if out and out.is_file():
        with out.open(encoding="utf-8-sig", errors="replace") as file:
            headings = file.readline()
        if headings and not re.match(r"row,(value,|error,)?prediction,.*\boutside\b|row,error$", headings):
            raise UserError(
                f"{out} holds something other than predictions, and is left as it is. Choose another --csv."
            )


def show_predictions(answers: list[dict[str, Any]], arguments: Namespace) -> None:
    """Print the rows' predictions or write them to a file, as `--json` and `--csv` ask."""
    from ..common.data.tables.cells import csv_bytes
    from ..common.io.console import printable
    from ..common.io.files import write_atomically
    from ..field.tables import format_prediction, prediction_rows

    if arguments.csv:
        write_atomically(arguments.csv, csv_bytes(prediction_rows(answers)))
    if arguments.json:
        print("[\n " + ",\n ".join(map(json.dumps, answers)) + "\n]")
    elif not arguments.csv:
        print("\n".join(printable(format_prediction(answer)) for answer in answers))


def show_scores(scores: Scores | RegressionScores, noun: str, *, as_json: bool) -> None:
    """Print a model's scores, with the F1 of each class if it has classes.

    Args:
        scores: The scores of classes or of a number.
        noun: What an example is called: "photo" or "row".
        as_json: Whether to print JSON in place of sentences.
    """
    from ..common.io.console import printable

    by_class = [printable(f"  F1 {f1:.3f}  {name}") for name, f1 in getattr(scores, "per_class_f1", {}).items()]
    print(scores.model_dump_json(indent=1) if as_json else "\n".join([scores.describe(noun), *by_class]))
