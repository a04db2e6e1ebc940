"""What an honest server can work out of single photos, in one run and by comparing runs.

A recovered vector is judged by its cosine with a photo, once both are standardised and less the photo's class mean.
It must be no closer than the mean of that photo and four others of its class.
"""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from audit import transcript_of
from processes import LIGHT
from virtual import stopping_at, vanishing_after

from farmfed.client.context import Context
from farmfed.client.handlers import readout
from farmfed.client.protection import batches
from farmfed.client.protection.basis import SecretBasis
from farmfed.client.protection.blur import Blur
from farmfed.client.tasks.photos import PhotoTask
from farmfed.common.config.plan import Plan
from farmfed.common.data.images.catalogue import list_photos, read_photos
from farmfed.common.io.cache import Cache

REAL_PHOTOS = os.environ.get("FARMFED_AUDIT_PHOTOS")
"""A folder to audit in place of the drawn leaves, at full size. `pytest -s` shows the figures."""
PLAN = Plan(recipe="quick", grace=0, **({} if REAL_PHOTOS else LIGHT))
PHOTOS = int(os.environ.get("FARMFED_AUDIT_COUNT", "120"))


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-30)


@dataclass
class Cooperative:
    """Four farms, and five more photos of one class for the first of them to add."""

    photos: list
    cache: Cache

    def __post_init__(self):
        labels = np.array([photo.label for photo in self.photos])
        self.labels = np.unique(labels, return_inverse=True)[1]
        self.new = np.flatnonzero(self.labels == np.bincount(self.labels).argmax())[:5].tolist()
        old = np.setdiff1d(np.arange(len(labels)), self.new)
        self.farms = {f"farm-{n + 1}": old[n::4].tolist() for n in range(4)}

    def run(self, folder, name, first_farm=None, **options):
        farms = self.farms | {"farm-1": first_farm or self.farms["farm-1"]}
        tasks = {farm: PhotoTask([self.photos[row] for row in rows], self.cache) for farm, rows in farms.items()}
        transcript = transcript_of(tasks, PLAN, folder / name, folder / "homes", **options)
        if not hasattr(self, "features"):
            everything = PhotoTask(self.photos, self.cache)
            self.features = np.concatenate(list(everything.features(transcript.model, PLAN, range(len(self.photos)))))
            self.scale = np.sqrt(self.features.var(axis=0) + 1e-5)
            self.z = (self.features - self.features.mean(axis=0)) / self.scale
            self.means = np.array([self.z[self.labels == label].mean(axis=0) for label in np.unique(self.labels)])
            self.held_out = everything.split(transcript.model.card, PLAN).held_out
        return transcript

    def closeness(self, recovered, photos):
        """How close the best of these standardised vectors comes to each photo, and how close means of five come."""
        found, allowed = [], []
        rng = np.random.default_rng(0)
        for photo in photos:
            mean = unit(self.means[self.labels[photo]])
            mates = np.setdiff1d(np.flatnonzero(self.labels == self.labels[photo]), photo)
            fives = np.array([self.z[[photo, *rng.choice(mates, 4, replace=False)]].mean(axis=0) for _ in range(20)])
            own, tries, fives = (unit(v - np.outer(v @ mean, mean)) for v in (self.z[[photo]], recovered, fives))
            found.append(np.abs(tries @ own[0]).max())
            allowed.append(np.median(fives @ own[0]))
        return np.array(found), np.array(allowed)


@pytest.fixture(scope="module")
def coop(leaves, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FARMFED_HOME", str(tmp_path_factory.mktemp("audit")))
        cache = Cache()
    photos = read_photos(list_photos(Path(REAL_PHOTOS or leaves / "train")), cache)
    return Cooperative([photos[row] for row in np.random.default_rng(0).permutation(len(photos))[:PHOTOS]], cache)


@pytest.fixture(params=["control", "product"])
def is_control(request, monkeypatch):
    """The control has no batches, blur, secret basis or noise."""
    if request.param == "control":
        monkeypatch.setattr(batches, "waiting", lambda is_new, classes: np.zeros_like(is_new))
        monkeypatch.setattr(Context, "blur", lambda *_, **__: Blur())
        monkeypatch.setattr(readout, "WEIGHT_NOISE", 0)
        for turn in ("into", "out_of"):
            monkeypatch.setattr(SecretBasis, turn, lambda self, rows: rows.astype(np.float32))
    return request.param == "control"


def judge(what, is_control, found, allowed):
    print(f"\n{what}, {'control' if is_control else 'product'}: {found.max():.2f}; means of five {allowed.max():.2f}")
    assert (found > allowed).any() == is_control


def differences(coop, one, other):
    """All that two runs differ by in the features' sums, the class sums and the read-outs, as standardised vectors."""

    def totals(transcript):
        moments = [total.total["sum"] / coop.scale for total in transcript.opened("moments")]
        [gradient] = transcript.opened("product", subset="training", gradient=True)
        standard = gradient.model.readout
        counts = transcript.opened("moments", subset="training")[-1].total["counts"]
        class_sums = np.outer(counts, standard.mean) - gradient.total["product"][:, : standard.width] * standard.scale
        fitted = transcript.model.readout
        return np.vstack([*moments, class_sums / coop.scale, fitted.weight[:, : fitted.width]])

    return totals(one) - totals(other)


def test_a_photo_that_is_added_or_deleted_between_runs(coop, is_control, tmp_path):
    old = coop.farms["farm-1"]
    runs = [coop.run(tmp_path, str(n), rows) for n, rows in enumerate((old, old + coop.new[:1], old + coop.new))]
    after_deleting = coop.run(tmp_path, "deleted", old[1:] + coop.new)
    judge("One added", is_control, *coop.closeness(differences(coop, runs[1], runs[0]), coop.new[:1]))
    judge("One deleted", is_control, *coop.closeness(differences(coop, after_deleting, runs[2]), old[:1]))
    if not is_control:
        judge("Five added", is_control, *coop.closeness(differences(coop, runs[2], runs[0]), coop.new))
        assert runs[1].model.to_bytes() == runs[0].model.to_bytes(), "one new photo waits, and nothing is drawn anew"
        assert [run.summary["farms"]["farm-1"]["examples"] - len(old) for run in runs] == [0, 0, 5]


def test_a_blurred_run_that_is_killed_resumes_to_the_same_bits(coop, tmp_path):
    grown = coop.farms["farm-1"] + coop.new
    for home in ("calm", "killed"):
        coop.run(tmp_path / home, "first")
    with pytest.raises(KeyboardInterrupt):
        coop.run(tmp_path / "killed", "later", grown, tampers={"farm-3": stopping_at("product", 6)})
    calm, resumed, fresh = (coop.run(tmp_path / home, "later", grown).model for home in ("calm", "killed", "fresh"))
    assert resumed.to_bytes() == calm.to_bytes() != fresh.to_bytes()


def test_searching_the_span_of_a_solves_products(coop, is_control, tmp_path):
    # A photo's second half of terms is the magnitude of its first, so project in turn on that and on the span.
    products = np.vstack([one.total["product"] for one in coop.run(tmp_path, "run").opened("product")])
    _, sizes, span = np.linalg.svd(products, full_matrices=False)
    span = span[sizes > 1e-4 * sizes[0]]
    tries = np.random.default_rng(0).normal(size=(40, len(span))) @ span
    for _ in range(60):
        z, magnitudes = np.split(tries / np.split(tries, 2, axis=1)[0].std(axis=1, keepdims=True), 2, axis=1)
        size = (np.abs(z) + (magnitudes + 0.75).clip(0)) / 2
        tries = np.hstack([np.sign(z) * size, size - 0.75]) @ span.T @ span
    judge("The span", is_control, *coop.closeness(np.split(tries, 2, axis=1)[0], range(len(coop.photos))))


def test_the_held_out_photos_that_the_last_solve_adds(coop, is_control, tmp_path):
    transcript = coop.run(tmp_path, "run")
    scored = transcript.opened("score")[-1].model.readout
    [gradient] = transcript.opened("product", subset="all", gradient=True)
    by_gradient = gradient.total["product"] + PLAN.penalty * gradient.attached["directions"]
    recovered = np.vstack([by_gradient, transcript.model.readout.weight - scored.weight])[:, : scored.width]
    judge("Held out", is_control, *coop.closeness(recovered, np.setdiff1d(coop.held_out, coop.new)))


def test_a_farm_that_is_lost_in_a_solve(coop, is_control, tmp_path):
    # With one photo of each class, the lost farm's class sums are its photos.
    lost = [coop.farms["farm-1"][at] for at in np.unique(coop.labels[coop.farms["farm-1"]], return_index=True)[1]]
    whole = coop.run(tmp_path, "whole", lost)
    without = coop.run(tmp_path, "without", lost, tampers={"farm-1": vanishing_after(0)})
    assert "farm-1" not in without.sums[-1].farms
    without.sums = [one for one in without.sums if "farm-1" not in one.farms]
    judge("A lost farm", is_control, *coop.closeness(differences(coop, whole, without), lost))
