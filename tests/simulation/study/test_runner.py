"""Studies, from their files to their pages."""

import csv
import shutil

import numpy as np
import pytest
from pages import opened
from repository import ROOT

from farmfed.simulation.study.design import load_study
from farmfed.simulation.study.runner import run_study


@pytest.mark.parametrize("file", sorted((ROOT / "studies").iterdir()), ids=lambda file: file.stem)
def test_the_shipped_studies_can_be_read(file):
    study = load_study(file, {"data": "train", "test": "test"}, ROOT / "plans" / "two-cores.toml", {})
    assert len({row.plan.model_dump_json() + str(row.reference) for row in study.rows}) == len(study.rows) > 3


def test_a_study_compares_on_the_same_partitions_and_resumes(leaves, browser, tmp_path):
    (file := tmp_path / "heads.toml").write_text("""
        seeds = [0, 1, 2]
        target = 0.5
        references = ["pooled"]
        plan = {farms = 2, backbone = "mobilenetv3_small_100", image_size = 64, views = 1, layers = "head", rounds = 1}
        rows = [{name = "clean"}, {name = "wrong", troubles = [{kind = "wrong-labels", largest = 2}]}]
    """)
    study = load_study(file, {"data": leaves / "test", "test": leaves / "train"}, None, {})
    out = tmp_path / "out"
    assert run_study(study, out, only_estimate=True)[0].startswith("9 runs of 9 left")
    clean, wrong, pooled, _ = run_study(study, out)
    assert (clean[:15], wrong.split("; ")[1]) == ("clean: accuracy", "worse than clean")
    assert pooled.endswith("these seeds cannot tell it from clean")

    runs = list(csv.DictReader((out / "heads-runs.csv").read_text("utf-8-sig").splitlines()))
    partitions = [(out / "runs" / one["runs"] / "partition.json").read_text() for one in runs]
    assert partitions[:3] == partitions[3:6]
    assert len(set(partitions[:3])) == 3
    table = {
        (one["row"], one["measure"]): one
        for one in csv.DictReader((out / "heads.csv").read_text("utf-8-sig").splitlines())
    }
    assert float(table["wrong", "accuracy"]["sd"]) == pytest.approx(
        np.std([float(one["accuracy"]) for one in runs[3:6]], ddof=1)
    )
    assert float(table["clean", "parameters"]["mean"]) == pytest.approx(1.33e6, rel=0.05)
    assert "before the last solve" in opened(browser, out / "heads.html").inner_text("body")
    shutil.rmtree(out / "runs" / runs[0]["runs"])
    assert run_study(study, out, only_estimate=True)[0].startswith("1 run of 9 left")
