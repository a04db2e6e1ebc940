"""What blur costs a table's model: test scores on real tables, in the farms' first cohort and in later ones.

Each fifth of a table is the test set in turn, and all the answers are scored together.
"""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import parser, show

from farmfed.common.config.plan import Plan
from farmfed.common.data.tables.table import read_table
from farmfed.common.model.file import load_model
from farmfed.field.tables import predict_rows
from farmfed.server.pipeline import run_pipeline
from farmfed.server.runs import open_run
from farmfed.simulation.data.source import Source
from farmfed.simulation.simulate import partition_data
from farmfed.simulation.transport import VirtualClientManager

PARTS = 5


def tables(folder: Path) -> dict[str, tuple[pd.DataFrame, str, str | None]]:
    """Each table with its target, and the column that names its farms."""
    corn, cotton, barley = (
        pd.read_csv(folder / f"{name}.csv") for name in ("corn-soy-by-state", "cotton-irrigation", "barley-farm")
    )
    corn = corn.drop(columns="soy")

    def graded(frame: pd.DataFrame, target: str) -> pd.DataFrame:
        return frame.assign(**{target: np.where(frame[target] > frame[target].median(), "good", "poor")})

    return {
        "corn": (corn, "corn", "state"),
        "cotton": (cotton, "yield", None),
        "barley": (barley, "yield", "site"),
        "corn, good or poor": (graded(corn, "corn"), "corn", "state"),
        "barley, good or poor": (graded(barley, "yield"), "yield", "site"),
    }


def learn(source: Source, plan: Plan, out: Path) -> None:
    """Simulate a run whose farms remember the earlier runs in the same parent folder."""
    data = partition_data(source, plan)
    with open_run(out, data.plan.model_copy(update={"farms": len(data.examples_by_farm)}), data.key) as (run, state):
        run.virtual_farms = out.parent / "farms"
        run_pipeline(VirtualClientManager(data.tasks(run.virtual_farms), run), run, state)


def score(truth: pd.Series, answers: list) -> float:
    """R squared or accuracy, in points."""
    if isinstance(answers[0], str):
        return 100 * float(np.mean(truth == answers))
    return 100 * float(1 - np.mean((truth - answers) ** 2) / truth.var(ddof=0))


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--cohorts", type=int, default=4)
    options.add_argument("--tables", nargs="*")
    given = options.parse_args()
    for name, (frame, target, by) in tables(given.data / "tables").items():
        if given.tables and name not in given.tables:
            continue
        parts = np.array_split(np.random.default_rng(0).permutation(len(frame)), PARTS)
        answers, seconds, uploads = [[] for _ in range(given.cohorts)], *np.zeros((2, given.cohorts))
        for part in parts:
            with tempfile.TemporaryDirectory() as scratch:
                training, test = Path(scratch, "training.csv"), Path(scratch, "test.csv")
                frame.drop(part).to_csv(training, index=False)
                frame.iloc[part].to_csv(test, index=False)
                for cohort in range(given.cohorts):
                    # A table's run ignores `held_out`, but a change in it makes a new cohort.
                    plan, out = Plan(target=target, held_out=0.1 + cohort / 100), Path(scratch, str(cohort))
                    started = time.process_time()
                    learn(Source(training, None, 1, by, None), plan, out)
                    seconds[cohort] += (time.process_time() - started) / PARTS
                    farms = json.loads((out / "summary.json").read_text())["farms"]
                    uploads[cohort] += np.mean([farm["bytes_up"] for farm in farms.values()]) / PARTS
                    answers[cohort] += [row["prediction"] for row in predict_rows(load_model(out), read_table(test))]
        truth = frame[target].iloc[np.concatenate(parts)]
        for cohort in range(given.cohorts):
            figures = {"cpu_seconds": seconds[cohort], "kilobytes_up": uploads[cohort] / 1000}
            show(table=name, cohort=cohort, score=score(truth, answers[cohort]), **figures)


if __name__ == "__main__":
    main()
