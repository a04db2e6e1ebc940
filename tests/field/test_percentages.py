"""Percent signs, in models of each format."""

import json

import pytest
import safetensors.numpy
from records import harvests, learnt, saved

from farmfed.api import load_model


def test_a_model_in_format_one_still_reads_a_percentage_as_a_whole_number(tmp_path):
    plain = harvests().assign(nitrogen=lambda frame: (10 * frame.nitrogen).round(1))
    signed = saved(plain.assign(nitrogen=plain.nitrogen.astype(str) + "%"), tmp_path / "signed.csv")
    model, _ = learnt(saved(plain, tmp_path / "plain.csv"), by="site", out=tmp_path / "run")

    # Format 1 had this very model for the file with the signs.
    metadata = model.card.to_metadata() | {"format_version": "1"}
    schema = json.loads(metadata["table"])
    for column in (schema["target"], *schema["inputs"]):
        del column["percent_is_fraction"]
    safetensors.numpy.save_file(model.weights, tmp_path / "old", metadata | {"table": json.dumps(schema)})
    learnt(signed, by="site", out=tmp_path / "new")

    def predictions(path, table):
        return [row["prediction"] for row in load_model(path).predict(table)]

    expected = predictions(tmp_path / "run", tmp_path / "plain.csv")
    assert predictions(tmp_path / "old", signed) == pytest.approx(expected)
    assert predictions(tmp_path / "new", signed) == pytest.approx(expected, abs=0.1)
