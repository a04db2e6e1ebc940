"""Test photos that a virtual farm also has."""

import shutil

from pages import opened
from photo_runs import run
from PIL import Image, ImageOps

from farmfed.common.report.run import write_report
from farmfed.simulation.data.leaves import draw_folder


def test_copies_of_the_farms_photos_are_left_out_of_the_test_score(leaves, browser, tmp_path, capsys):
    draw_folder(test := tmp_path / "test", {"rust": 6}, seed=99)
    same, rough, larger, mirrored = sorted((leaves / "train" / "rust").iterdir())[:4]
    shutil.copy(same, test / "rust" / "same.jpg")
    Image.open(rough).save(test / "rust" / "rough.jpg", quality=40)
    Image.open(larger).resize((700, 700)).save(test / "rust" / "larger.png")
    ImageOps.mirror(Image.open(mirrored)).save(test / "rust" / "mirrored.png")
    _, summary = run(leaves / "train", test=test, recipe="quick")
    assert (summary["scored_examples"], summary["copies_left_out"]) == (6, 4)
    assert "Leaving 4 test photos out of the score" in capsys.readouterr().err
    lead = opened(browser, write_report(tmp_path, summary)).inner_text(".lead")
    assert "6 photos that no farm had. That leaves out 4 test photos" in lead


def test_a_test_set_of_copies_alone_gives_way_to_the_held_out_photos(leaves):
    assert run(leaves / "train", test=leaves / "train", recipe="quick")[1]["scored_on"] == "held-out"
