"""A run's report, in Chromium."""

import shutil

import numpy as np
import pytest
from pages import opened
from virtual import vanishing_after

from farmfed.common.errors import UserError
from farmfed.common.metrics.scores import finished_scores
from farmfed.common.report.run import write_report
from farmfed.server.runs import read_summary


def test_a_report_opens_with_the_result_and_is_rebuilt_from_the_summary(simulated, browser, machine):
    summary = read_summary(simulated)
    page = opened(browser, simulated / "report.html", width=360)
    assert f"{summary['accuracy']:.1%}" in page.inner_text(".tiles")
    assert "of every 100 photos" in page.inner_text("h1")
    assert page.locator("svg").count() == 3
    assert "have no photo of some class" not in page.inner_text("body"), "under masks no one knows"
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

    rng = np.random.default_rng(0)
    classes = [f"<i>Crop</i>___disease_number_{n}" for n in range(38)]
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


def test_the_headline_has_its_interval_unless_the_summary_lacks_one(simulated, browser, tmp_path):
    summary = read_summary(simulated)
    low, high = summary.pop("accuracy_interval")
    assert f"between {low:.0%} and {high:.0%}" in opened(browser, simulated / "report.html").inner_text(".lead")
    assert "between" not in opened(browser, write_report(tmp_path, summary)).inner_text(".lead")


def test_a_server_does_not_claim_that_no_farm_had_its_test_photos(simulated, browser, tmp_path):
    summary = read_summary(simulated) | {"scored_on": "test", "copies_left_out": None}
    lead = opened(browser, write_report(tmp_path, summary)).inner_text(".lead")
    assert "no farm had" not in lead
    assert "If farms have some of them too, the score is too good" in lead
