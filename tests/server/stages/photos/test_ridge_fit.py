import numpy as np
import pytest
from photo_runs import run
from sklearn.linear_model import Ridge

from farmfed.common.config.plan import Plan
from farmfed.common.data.images.catalogue import list_photos, read_photos
from farmfed.common.data.images.features import FeatureExtractor
from farmfed.common.io.cache import Cache


def test_quick_is_the_pooled_fit_however_the_photos_are_spread(leaves):
    runs = [run(leaves / "train", recipe="quick", farms=f, alpha=a) for f, a in ((1, 1), (10, 0.1), (50, 1))]
    model, summary = runs[0]
    photos = read_photos(list_photos(leaves / "train"), Cache())
    features = np.concatenate(list(FeatureExtractor(model, Cache()).features(photos))).astype(np.float64)
    z = (features - features.mean(axis=0)) / np.sqrt(features.var(axis=0) + 1e-5)
    y = np.eye(4)[[model.card.classes.index(photo.label) for photo in photos]]
    terms = np.hstack([z, np.abs(z) - 0.75])
    shares = y.mean(axis=0)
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
