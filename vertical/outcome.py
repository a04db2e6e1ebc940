"""Write the summary and the report of a vertical training, which stay with the farm."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from ..common.data.tables.effects import effects_of
from ..common.io.console import say
from ..common.io.files import write_atomically
from ..common.metrics.scores import RegressionScores, TestScores
from ..common.report.run import write_report
from ..server.checkpoint import SUMMARY_FILE
from ..server.summary import FORMAT_VERSION
from .links import PartnerLink
from .parts import LeadPart


@dataclass
class TrainingOutcome:
    """How many rows and keys a training joined, and how good its model is."""

    rows: int
    keys: int
    error: float
    """The estimate for new keys: the RMSE, or for classes the root of the Brier score."""
    error_alone: float
    """The same for a model of the farm's own columns."""
    partners_penalty: float
    """The highest of the ridge penalties that the partners chose."""
    test: TestScores | RegressionScores | None = None


def write_outcome(out: Path, part: LeadPart, outcome: TrainingOutcome, links: Sequence[PartnerLink]) -> dict[str, Any]:
    """Write the summary and the report into the folder `out`, tell the user the scores, and return the summary."""
    schema = part.card.columns
    classes = part.card.classes
    weights = {"head.weight": np.array(part.weights), "head.bias": np.array(part.bias)}
    if outcome.test:
        scores = dict(outcome.test)
    elif classes:
        scores = {}
    else:
        scores = {"rmse": outcome.error}
    summary = to_jsonable_python(
        {
            "format_version": FORMAT_VERSION,
            "classes": classes,
            "joined_rows": outcome.rows,
            "joined_keys": outcome.keys,
            "scored_on": "test" if outcome.test else "estimate",
            **scores,
            "estimated_error": outcome.error,
            "estimated_error_alone": outcome.error_alone,
            "partners_penalty": outcome.partners_penalty,
            "table": dict(schema) | {"effects": effects_of(weights, schema.starts(), schema.target.scale, classes)},
            "partners": {link.name: {"bytes_up": link.bytes_up, "bytes_down": link.bytes_down} for link in links},
            "plan": {"target": schema.target.name, "keys": part.keys},
        }
    )
    write_atomically(out / SUMMARY_FILE, json.dumps(summary, indent=1).encode())
    measure = "root of the Brier score" if classes else "RMSE"
    say(
        f"Estimated {measure} on new keys: {outcome.error:.4g}, "
        f"against {outcome.error_alone:.4g} from the farm's own columns."
    )
    report = write_report(out, summary)
    if outcome.test:
        say(f"On the test rows: {outcome.test.describe('row')}.")
    say(f"The report is {report}.")
    return summary
