import json
import shutil

import numpy as np
import pytest
from processes import LIGHT
from sklearn.linear_model import Ridge

from farmfed.common.config.plan import Plan
from farmfed.common.data.images.catalogue import list_photos, read_photos
from farmfed.common.data.images.features import FeatureExtractor
from farmfed.common.errors import UserError
from farmfed.common.io.cache import Cache
from farmfed.common.model.file import load_model
from farmfed.common.model.network.frozen import FrozenNetwork
from farmfed.common.model.network.pretrained import hub_file, pretrained_backbone
from farmfed.simulation.simulate import simulate


def run(data, *, alpha=1, test=None, **keys):
    folder = simulate(data, Plan(**LIGHT | keys), alpha=alpha, test=test)
    return load_model(folder), json.loads((folder / "summary.json").read_text())


def test_quick_is_the_pooled_fit_however_the_photos_are_spread(leaves):
    runs = [run(leaves / "train", recipe="quick", farms=f, alpha=a) for f, a in ((1, 1), (10, 0.1), (50, 1))]
    model, summary = runs[0]
    photos = read_photos(list_photos(leaves / "train"), Cache())
    features = np.concatenate(list(FeatureExtractor(model, Cache()).features(photos))).astype(np.float64)
    z = (features - features.mean(axis=0)) / np.sqrt(features.var(axis=0) + 1e-5)
    y = np.eye(4)[[model.card.classes.index(photo.label) for photo in photos]]
    terms, shares = np.hstack([z, np.abs(z) - 0.75]), y.mean(axis=0)
    pooled = Ridge(alpha=Plan().penalty, fit_intercept=False).fit(terms, y - shares).predict(terms) + shares
    assert summary["scored_on"] == "held-out"
    # The solve that is scored stops early, which may move a photo that is all but a tie.
    assert summary["gain"]["alone"] == pytest.approx(summary["gain"]["shared"], abs=1.1 / summary["scored_examples"])
    assert summary["gain"]["shared"] > runs[2][1]["gain"]["alone"]
    for other, other_summary in runs:
        # The last solve stops at about 0.002, since each further step costs every farm a message.
        np.testing.assert_allclose(other.logits(features), pooled, atol=4e-3)
        assert (other.logits(features).argmax(axis=1) == pooled.argmax(axis=1)).all()
        assert other.card.calibration.temperature == pytest.approx(model.card.calibration.temperature, rel=1e-2)
        assert other_summary["held_out"] == summary["held_out"]


def test_a_second_run_reuses_the_cache(leaves, monkeypatch):
    first, _ = run(leaves / "test", recipe="quick")
    monkeypatch.setattr(FrozenNetwork, "run", lambda *_: pytest.fail("a photo went through the network again"))
    assert run(leaves / "test", recipe="quick")[0].to_bytes() == first.to_bytes()


def test_the_model_does_not_depend_on_room_in_the_cache(leaves, monkeypatch):
    monkeypatch.setenv("FARMFED_CACHE_GB", "0.0002")
    cramped, _ = run(leaves / "test", rounds=1, farms=2)
    monkeypatch.delenv("FARMFED_CACHE_GB")
    assert run(leaves / "test", rounds=1, farms=2)[0].to_bytes() == cramped.to_bytes()


def test_copies_are_never_on_both_sides(leaves, tmp_path):
    _, plain = run(leaves / "train", recipe="quick")
    doubled = shutil.copytree(leaves / "train", tmp_path / "doubled")
    for path in list(doubled.glob("*/*")):
        path.with_stem(f"copy of {path.stem}").write_bytes(path.read_bytes() + b"\0")
    assert run(doubled, recipe="quick")[1]["scored_examples"] == 2 * plain["scored_examples"] > 0


def test_paper_trains_every_layer_and_learns(leaves):
    model, summary = run(leaves / "train", test=leaves / "test", recipe="paper", rounds=4, farms=2, batch_size=8)
    stem = "backbone.conv_stem.weight"
    assert summary["accuracy"] > 0.5  # Twice chance. So short a run scores 0.6 to 0.8, by the seed.
    assert "readout.weight" not in model.weights
    assert not np.array_equal(model.weights[stem], pretrained_backbone(Plan(**LIGHT))[stem])


@pytest.mark.parametrize("backbone", ["mobilenetv2_100", "resnet50"])
def test_the_other_backbones_learn_from_a_weights_file(leaves, backbone):
    keys = {"backbone": backbone, "weights": hub_file(backbone), "rounds": 1, "strategy": "fedavg", "farms": 2}
    model, summary = run(leaves / "test", test=leaves / "train", views=1, **keys)
    assert model.card.architecture.backbone == backbone
    assert summary["accuracy"] > 0.7
    assert model.weights["mobilevit.norm.weight"].any()


def test_vgg19_trains_without_published_weights(leaves):
    keys = {"backbone": "vgg19", "pretrained": False, "mobilevit": False, "rounds": 1, "farms": 1, "views": 1}
    model, summary = run(leaves / "test", test=leaves / "train", **keys)
    last = "backbone.features.34.weight"
    assert not np.array_equal(model.weights[last], pretrained_backbone(Plan(**keys))[last])
    assert not [name for name in model.weights if name.startswith(("mobilevit.", "backbone.pre_logits."))]
    assert summary["accuracy"] > 0.4


def test_a_target_that_the_first_model_meets_spares_the_rounds(leaves):
    assert run(leaves / "train", stop_at=0.5)[1]["rounds"] == []


def test_sampling_minimums_and_chosen_classes(leaves):
    keys = {"farms": 8, "fraction": 0.4, "rounds": 3, "min_examples": 14, "classes": ("Rust", "healthy")}
    _, summary = run(leaves / "train", **keys)
    assert summary["classes"] == ["healthy", "Rust"]
    assert 3 < len(summary["farms"]) < 8
    assert min(farm["examples"] for farm in summary["farms"].values()) >= 14
    assert {len(one["weights"]) for one in summary["rounds"]} == {round(0.4 * len(summary["farms"]))}
    assert len({tuple(one["weights"]) for one in summary["rounds"]}) > 1


def test_farms_with_one_photo_each(leaves):
    _, summary = run(leaves / "test", test=leaves / "train", farms=40, rounds=1, fraction=0.2)
    assert summary["accuracy"] > 0.6


def test_one_class_is_no_task(leaves, tmp_path):
    shutil.copytree(leaves / "test" / "rust", tmp_path / "photos" / "rust")
    with pytest.raises(UserError, match="needs 2 to 256 classes"):
        run(tmp_path / "photos")
