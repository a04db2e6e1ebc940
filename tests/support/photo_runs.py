"""Simulated runs on photos, with a light network."""

import json

from processes import LIGHT

from farmfed.common.config.plan import Plan
from farmfed.common.model.file import load_model
from farmfed.simulation.simulate import simulate


def run(data, *, alpha=1, by=None, test=None, **keys):
    folder = simulate(data, Plan(**LIGHT | keys), alpha=alpha, by=by, test=test)
    return load_model(folder), json.loads((folder / "summary.json").read_text())
