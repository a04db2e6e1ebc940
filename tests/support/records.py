"""Made-up field records."""

import json

import numpy as np
import pandas as pd

from farmfed.common.config.plan import Plan
from farmfed.common.model.file import load_model
from farmfed.simulation.simulate import simulate


def harvests(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "site": np.array(["north", "east", "south"])[np.arange(rows) % 3],
            "year": rng.integers(2010, 2025, rows),
            "rain": rng.uniform(800, 1900, rows).round(1),
            "nitrogen": rng.uniform(0, 4, rows).round(2),
            "variety": rng.choice(["Amber", "Blue Star", "Comet"], rows),
        }
    )
    signal = frame.rain / 200 - (frame.nitrogen - 2.5) ** 2 + 2 * (frame.variety == "Comet")
    return frame.assign(harvest=(signal + rng.normal(0, 0.5, rows)).round(2))


def saved(frame, path):
    frame.to_csv(path, index=False)
    return path


def learnt(path, *, by=None, test=None, out=None, **keys):
    folder = simulate(path, Plan(**{"target": "harvest"} | keys), by=by, test=test, out=out)
    return load_model(folder), json.loads((folder / "summary.json").read_text())
