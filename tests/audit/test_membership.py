"""Whether the out-of-distribution detector, or the sums that fit it, tell which photos a model learnt from."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from processes import LIGHT
from scipy.linalg import orth
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import StandardScaler
from virtual import SecAggClientManager

from farmfed.client.tasks.photos import PhotoTask
from farmfed.common.config.plan import Plan
from farmfed.common.data.images.catalogue import list_photos, read_photos
from farmfed.common.data.images.features import FeatureExtractor
from farmfed.common.io.cache import Cache
from farmfed.common.model import ood
from farmfed.common.model.file import load_model
from farmfed.common.model.model import Model
from farmfed.common.protocol.requests.ood import SpreadRequest
from farmfed.server.aggregation.federation import Federation
from farmfed.server.pipeline import run_pipeline
from farmfed.server.runs import open_run
from farmfed.simulation.data.leaves import DISEASES, draw_folder

STRANGERS = 400
ADDED = 12
HIGHEST_AUC = 0.6


@dataclass
class Outcome:
    model: Model
    members: np.ndarray
    """The features of the photos that the detector was fitted to."""
    strangers: np.ndarray
    keys: list[str]
    sums: np.ndarray
    """The rows of every sum that the server opened for the detector's directions."""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Gives the outcome of a masked run on that many photos of one pool, whose order is random."""
    home = tmp_path_factory.mktemp("membership")
    draw_folder(home / "pool", dict.fromkeys(DISEASES, 220), seed=5)
    cache = Cache(home / "cache")
    pool = read_photos(list_photos(home / "pool"), cache)
    plan = Plan(**LIGHT, recipe="quick", farms=3, grace=0)
    outcomes, sums = {}, []
    take_sum = Federation.sum

    def recorded(federation, requests, *attached, **options):
        total = take_sum(federation, requests, *attached, **options)
        if isinstance(next(iter(requests.values())), SpreadRequest):
            sums.extend(total.value["spread"])
        return total

    def train(count):
        sums.clear()
        shares = {f"farm-{place}": pool[place:count:3] for place in range(3)}
        tasks = {name: PhotoTask(share, cache) for name, share in shares.items()}
        with pytest.MonkeyPatch.context() as patch, open_run(home / f"run-{count}", plan, "test") as (folder, state):
            patch.setattr(Federation, "sum", recorded)
            run_pipeline(SecAggClientManager(tasks, folder), folder, state)
        model = load_model(folder.path)
        members = [shares[name][row] for name, task in tasks.items() for row in task.split(model.card, plan).training]
        features_of = FeatureExtractor(model, cache).each
        keys = [photo.key for photo in members]
        return Outcome(model, features_of(members), features_of(pool[-STRANGERS:]), keys, np.array(sums))

    return lambda count: outcomes.get(count) or outcomes.setdefault(count, train(count))


def auc(of_members, of_strangers):
    return roc_auc_score([1] * len(of_members) + [0] * len(of_strangers), [*of_members, *of_strangers])


def sketches(model, features):
    standardised = model.readout.standardise(features).astype(np.float64)
    folds = min(5, standardised.shape[1] // 1024)
    return standardised[:, : folds * 1024].reshape(-1, folds, 1024).sum(1)


def with_old_detector(model, members):
    """Gives the model the detector of format 1, which kept the sketches' directions of least variance."""
    own = sketches(model, members)
    directions = np.linalg.eigh(np.cov(own.T))[1][:, :256].T
    old = ood.SketchRegions(own.mean(0)[None], None, directions[None], np.ones((1, len(model.card.classes))))
    kept = {name: array for name, array in model.weights.items() if name not in model.classifier.detector.named()}
    return Model(model.card, kept | old.named())


def offsets(model, features):
    region = ood.Regions.read(model.weights)
    return (features[:, : region.centre.shape[1]] - region.centre) / region.scale


def tell_by_novelty(model, members, strangers):
    return auc(-model.novelty(members), -model.novelty(strangers))


def tell_by_tensors(model, members, strangers):
    """Learns, from photos whose membership is known, the best mix of the distances that the stored region gives."""
    [directions] = ood.Regions.read(model.weights).directions
    both = offsets(model, np.concatenate([members, strangers]))
    along = (both @ directions.T) ** 2
    total = (both**2).sum(1)
    distances = [total - along.sum(1), total, along.sum(1), along[:, len(directions) // 2 :].sum(1)]
    is_member = np.arange(len(both)) < len(members)
    logs = StandardScaler().fit_transform(np.log(np.stack(distances, axis=1).clip(1e-9)))
    scores = cross_val_predict(LogisticRegression(), logs, is_member, method="decision_function")
    return auc(scores[is_member], scores[~is_member])


def share_outside_span(sums, vectors):
    """Gives the share of each vector's squared length that the span of the sums' rows leaves unexplained."""
    return 1 - ((vectors @ orth(sums.T, rcond=1e-8)) ** 2).sum(1) / (vectors**2).sum(1)


def found_in_span(sums, members, strangers):
    """Gives the share of members that the span explains twice as well as it explains any stranger."""
    return np.mean(share_outside_span(sums, members) < share_outside_span(sums, strangers).min() / 2)


@pytest.mark.parametrize("count", [111, 450])
def test_novelty_does_not_tell_members(trained, count):
    run = trained(count)
    assert tell_by_novelty(with_old_detector(run.model, run.members), run.members, run.strangers) > 0.99
    assert tell_by_novelty(run.model, run.members, run.strangers) < HIGHEST_AUC


@pytest.mark.parametrize("count", [111, 450])
def test_the_stored_region_does_not_tell_members(trained, count, monkeypatch):
    run = trained(count)
    assert tell_by_tensors(run.model, run.members, run.strangers) < HIGHEST_AUC

    monkeypatch.setattr(ood, "PHOTOS_PER_DIRECTION", 4)
    monkeypatch.setattr(ood, "MOST_DIRECTIONS", 1000)
    close_fit = replace(run.model, weights=run.model.weights | ood.Regions.of_photos(run.members).named())
    assert tell_by_tensors(close_fit, run.members, run.strangers) > 0.9


def test_the_sums_do_not_span_the_photos(trained):
    run = trained(450)
    members, strangers = sketches(run.model, run.members), sketches(run.model, run.strangers)
    assert found_in_span(members.T @ members, members, strangers) == 1
    assert found_in_span(run.sums, offsets(run.model, run.members), offsets(run.model, run.strangers)) == 0


def test_the_difference_of_two_runs_sums_does_not_show_the_added_photos(trained):
    first, second = trained(450), trained(450 + ADDED)
    added = second.members[~np.isin(second.keys, first.keys)]
    before, after, new, strangers = (
        sketches(second.model, features) for features in (first.members, second.members, added, second.strangers)
    )
    assert found_in_span(after.T @ after - before.T @ before, new, strangers) == 1
    new, strangers = offsets(second.model, added), offsets(second.model, second.strangers)
    # Whatever is worked out by subtracting lies in the span of both runs' sums.
    assert found_in_span(np.concatenate([first.sums, second.sums]), new, strangers) == 0
