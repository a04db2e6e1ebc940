"""Whole runs under each recipe, backbone and shipped plan."""

import numpy as np
import pytest
from photo_runs import run
from PIL import Image, ImageDraw
from processes import LIGHT
from repository import ROOT

from farmfed.common.config.plan import Plan
from farmfed.common.config.plan_file import load_plan
from farmfed.common.model.network.pretrained import hub_file, pretrained_backbone
from farmfed.server.runs import read_summary
from farmfed.simulation.simulate import simulate


def test_paper_trains_every_layer_and_learns(leaves):
    # Small batches need a lower rate than the recipe's. With it and like farms, seeds score 0.8 to 0.95.
    keys = {"rounds": 6, "farms": 2, "alpha": 100, "batch_size": 8, "learning_rate": 4e-4}
    model, summary = run(leaves / "train", test=leaves / "test", recipe="paper", **keys)
    stem = "backbone.conv_stem.weight"
    assert summary["accuracy"] > 0.7
    assert "readout.weight" not in model.weights
    assert not np.array_equal(model.weights[stem], pretrained_backbone(Plan(**LIGHT))[stem])


@pytest.mark.parametrize("backbone", ["mobilenetv2_100", "resnet50"])
def test_the_other_backbones_learn_from_a_weights_file(leaves, backbone):
    keys = {"backbone": backbone, "weights": hub_file(backbone), "rounds": 1, "strategy": "fedavg", "farms": 2}
    model, summary = run(leaves / "test", test=leaves / "train", views=1, **keys)
    assert model.card.architecture.backbone == backbone
    assert summary["accuracy"] > 0.8
    assert summary["before_last_solve"]["accuracy"] > 0.75
    assert model.weights["mobilevit.norm.weight"].any()


def test_vgg19_trains_without_published_weights(leaves):
    keys = {"backbone": "vgg19", "pretrained": False, "mobilevit": False, "rounds": 1, "farms": 1, "views": 1}
    model, summary = run(leaves / "train", test=leaves / "test", learning_rate=1e-4, **keys)
    last = "backbone.features.34.weight"
    assert not np.array_equal(model.weights[last], pretrained_backbone(Plan(**keys))[last])
    assert not [name for name in model.weights if name.startswith(("mobilevit.", "backbone.pre_logits."))]
    assert summary["accuracy"] > 0.75


def test_the_plan_for_drivers_tells_left_from_right(tmp_path):
    rng = np.random.default_rng(0)
    rows = ["subject,classname,img"]
    for driver, photos in enumerate([*[24] * 10, 4]):
        for number in range(photos):
            pose = ("c0", "c1", "c3")[number % 3]
            image = Image.fromarray(rng.integers(40, 140, (6, 6, 3), np.uint8))
            image = image.resize((64, 64), Image.Resampling.BICUBIC)
            if pose != "c0":
                ImageDraw.Draw(image).circle((60 if pose == "c1" else 4, rng.uniform(15, 50)), 16, "white")
            (tmp_path / "imgs" / "train" / pose).mkdir(parents=True, exist_ok=True)
            image.save(tmp_path / "imgs" / "train" / pose / f"img_{len(rows)}.jpg")
            rows.append(f"p{driver:03},{pose},img_{len(rows)}.jpg")
    (listed := tmp_path / "driver_imgs_list.csv").write_text("\n".join(rows))
    small = LIGHT | {"rounds": 2, "min_examples": 10, "held_out": 0.3}
    plan = load_plan(ROOT / "plans" / "distracted-driver.toml", small)
    summary = read_summary(simulate(listed, plan, by="subject"))
    assert list(summary["farms"]) == [f"p{driver:03}" for driver in range(10)]
    assert [len(one["weights"]) for one in summary["rounds"]] == [3, 3]
    texting = [recall for name, recall in summary["per_class_recall"].items() if name.startswith("texting")]
    assert summary["focus_recall"] == pytest.approx(np.mean(texting))
    assert len(texting) == 2
    assert min(texting) > 0.8
