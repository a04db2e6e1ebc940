"""Checking a farm's photos before a run."""

import json
import shutil
from pathlib import Path

from PIL import Image, ImageEnhance, ImageFilter


def test_check_finds_what_was_planted_and_changes_nothing(machine, leaves, simulated):
    farm = machine()
    data = shutil.copytree(leaves / "train", farm.folder / "photos")
    rust = sorted((data / "rust").iterdir())
    (data / "rust" / "<b>cut.jpg").write_bytes(rust[0].read_bytes()[:900])
    Image.open(rust[1]).resize((500, 500)).save(data / "rust" / "copy.png")
    (data / "mildw").mkdir()
    shutil.copy(rust[2], data / "mildw" / "disputed.jpg")
    Image.open(rust[3]).filter(ImageFilter.GaussianBlur(4)).save(rust[3])
    ImageEnhance.Brightness(Image.open(rust[4])).enhance(0.15).save(rust[4])
    rust[5].rename(data / "healthy" / "wrong.jpg")
    before = {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in data.rglob("*")}

    options = ["--json", "--labels", "--model", simulated, "--sheet", "sheet.html"]
    found = json.loads(farm.start("farmfed", "check", data, *options).succeeds().output)

    def names(files):
        return {Path(file).name for file in files}

    assert found["classes"] == {"blight": 36, "healthy": 37, "mildew": 36, "mildw": 1, "rust": 36}
    assert found["look_alikes"] == [["mildew", "mildw"]]
    assert names(found["unreadable"]) == {"<b>cut.jpg"}
    assert list(map(names, found["duplicates"])) == [{"copy.png", rust[1].name}]
    assert list(map(names, found["conflicts"])) == [{"disputed.jpg", rust[2].name}]
    assert (found["blurred"], found["dark"]) == ([str(rust[3])], [str(rust[4])])
    assert found["wrong_labels"][0] == {"file": f"{data}/healthy/wrong.jpg", "label": "healthy", "looks_like": "rust"}
    assert len(found["wrong_labels"]) < 4
    assert rust[4].name in names(found["unfamiliar"])
    sheet = (farm.folder / "sheet.html").read_text()
    assert "&lt;b&gt;cut.jpg" in sheet
    assert sheet.count("data:image/jpeg") >= 7
    assert before == {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in data.rglob("*")}
