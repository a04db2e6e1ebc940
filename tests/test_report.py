"""Reports and studies, and their pages in Chromium."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from records import harvests, learnt, saved
from virtual import vanishing_after

from farmfed.common.errors import UserError
from farmfed.common.metrics.scores import finished_scores
from farmfed.common.report.run import write_report
from farmfed.server.summary import read_summary
from farmfed.simulation.study.design import load_study
from farmfed.simulation.study.runner import run_study

ROOT = Path(__file__).parents[1]


def opened(browser, path, width=1000):
    page, asked = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(path.as_uri())
    assert asked == [path.as_uri()]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page


def test_a_report_opens_with_the_result_and_is_rebuilt_from_the_summary(simulated, browser, machine):
    summary, page = read_summary(simulated), opened(browser, simulated / "report.html", width=360)
    assert f"{summary['accuracy']:.1%}" in page.inner_text(".tiles")
    assert "of every 100 photos" in page.inner_text("h1")
    assert page.locator("svg").count() == 3
    assert [int(cell or 0) for cell in page.locator("#confusion tbody td").all_inner_texts()] == np.ravel(
        list(summary["confusion"].values())
    ).tolist()
    assert summary["gain"]["shared"] == summary["held_out"]["accuracy"]

    user = machine()
    (user.folder / "run").mkdir()
    shutil.copy(simulated / "summary.json", user.folder / "run")
    user.start("farmfed", "report", "run").succeeds()
    assert (user.folder / "run" / "report.html").read_bytes() == (simulated / "report.html").read_bytes()
    user.start("farmfed", "report", "nowhere").fails("holds no run")


def test_an_unfinished_run_has_a_report_that_says_who_dropped_out(in_process, browser, tmp_path):
    with pytest.raises(UserError):
        in_process("run", {"farm-2": vanishing_after(0)}, recipe="quick", quorum=3)
    assert "not finished" in opened(browser, tmp_path / "run" / "report.html").inner_text(".notice")
    in_process("lost", {"farm-2": vanishing_after(0)}, recipe="quick")
    assert "farm-2, in last solve: it is out of reach" in opened(browser, tmp_path / "lost" / "report.html").inner_text(
        "body"
    )


def test_thirty_eight_classes_fit_the_page_and_names_stay_text(simulated, browser, tmp_path):

    rng, classes = np.random.default_rng(0), [f"<i>Crop</i>___disease_number_{n}" for n in range(38)]
    truth = np.arange(3800) % 38
    chances = rng.dirichlet(np.full(38, 0.1), 3800) + 0.7 * np.eye(38)[truth]
    summary = (
        read_summary(simulated)
        | finished_scores(chances / 1.7, truth > 0, truth, classes).model_dump()
        | {"classes": classes}
    )
    page = opened(browser, write_report(tmp_path, summary))
    assert page.locator("#confusion").bounding_box()["width"] <= 960
    assert page.locator("#confusion i").count() == 0
    assert "the other 30" in page.inner_text("body")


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
    study, out = load_study(file, {"data": leaves / "test", "test": leaves / "train"}, None, {}), tmp_path / "out"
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


ON_RAY = """
set -e
ip link set lo up
export RAY_TMPDIR=$(mktemp -d /tmp/rXXX)
trap 'rm -rf "$RAY_TMPDIR"' EXIT
farmfed offline flwr run "$1" --stream --federation-config num-supernodes=3 \
    --run-config "data='$PWD/all.csv' plan='$PWD/plan.toml' out='$PWD/flower'"
node="--num-cpus 1 --node-ip-address 127.0.0.1 --object-store-memory 100000000"
farmfed offline ray start --head --port 6380 --include-dashboard false $node
farmfed offline ray start --address 127.0.0.1:6380 $node
farmfed study study.toml --ray 127.0.0.1:6380 --out spread
farmfed offline ray status --address 127.0.0.1:6380
"""


def test_flowers_simulation_and_a_ray_cluster_give_the_same_results(machine, tmp_path):
    """In namespaces with loopback alone, whose processes all end with the script."""
    isolated = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
    if not (shutil.which("unshare") and shutil.which("ip")) or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("network namespaces cannot be made here")
    user = machine()
    model, _ = learnt(saved(harvests(), user.folder / "all.csv"), farms=3)
    (user.folder / "plan.toml").write_text('target = "harvest"')
    (user.folder / "study.toml").write_text(
        'data = "all.csv"\nreferences = ["pooled"]\nplan = {target = "harvest", farms = 3}'
    )
    script = user.start(*isolated, "bash", "-c", ON_RAY, "-", ROOT)
    assert script.wait(300) == 0, script.log
    assert user.model("flower") == model.to_bytes()
    assert script.output.count(" 1 node_") == 2
    assert model.to_bytes() in {path.read_bytes() for path in (user.folder / "spread").glob("runs/*/*.safetensors")}
    assert len([json.loads(path.read_text()) for path in (user.folder / "spread").glob("runs/*/summary.json")]) == 6
