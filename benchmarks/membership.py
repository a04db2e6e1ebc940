"""Whether a model tells the photos that it learnt from, and how well its "not sure" turns other photos away.

Members and non-members are drawn at random from a crop's different training pictures. An AUC of 0.5 is a guess.
"""

from pathlib import Path

import numpy as np
from diagnosis import draw_nothing
from harness import bench, parser, show
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from farmfed.api import simulate
from farmfed.common.data.images.catalogue import Photo, examine, list_photos
from farmfed.common.data.images.copies import picture_hashes
from farmfed.common.data.images.features import FeatureExtractor
from farmfed.common.io.cache import Cache
from farmfed.common.model.file import load_model
from farmfed.common.model.model import Model
from farmfed.common.model.ood import Regions

CASES = "beans:110 beans:700 tomato:1000 weeds:1200 plantdoc:1200 maize:110 maize:300 maize:1000 maize:3000"
OTHERS = ("beans", "maize", "tomato", "weeds")


def pictures(folder: Path, cache: Cache) -> list[Photo]:
    """One photo of each picture, in a fixed random order."""
    photos, _ = examine(list_photos(folder), cache)
    rows = np.sort(np.unique(picture_hashes(photos), return_index=True)[1])
    return [photos[row] for row in np.random.default_rng(0).permutation(rows)]


def score_aucs(model: Model, features: np.ndarray, labels: np.ndarray, is_member: np.ndarray) -> dict[str, float]:
    """The AUCs of what `predict` shows. The margin is for someone who knows the photo's class."""
    answers = model.classify(features)
    logits = model.logits(features)
    is_true = np.eye(logits.shape[1], dtype=bool)[labels]
    margin = logits[is_true] - np.where(is_true, -np.inf, logits).max(axis=1)
    scores = {"novelty": -answers.novelty, "confidence": answers.probabilities.max(axis=1), "margin": margin}
    return {f"{name}_auc": roc_auc_score(is_member, score) for name, score in scores.items()}


def tensor_aucs(model: Model, features: np.ndarray, is_member: np.ndarray, public: np.ndarray) -> dict[str, float]:
    """The AUCs of someone who has the model's file, and knows of other photos whether they are members."""

    def best_mix(*distances: np.ndarray) -> float:
        logs = np.log(np.stack(distances, axis=1) + 1e-9)
        attack = make_pipeline(StandardScaler(), LogisticRegression())
        return roc_auc_score(is_member, cross_val_predict(attack, logs, is_member, method="decision_function"))

    region = Regions.read(model.weights)
    centre, scale, directions = region.centre[0], region.scale[0], region.directions[0]
    offsets = (features[:, : len(centre)] - centre) / scale
    along = (offsets @ directions.T) ** 2
    total = (offsets**2).sum(1)
    weakest = along[:, len(directions) // 2 :].sum(1)
    standardised = model.readout.standardise(features)

    # Tracing (Homer et al. 2008): a published mean lies a little towards each of its members.
    spare = (public[:, : len(centre)] - centre) / scale
    usual = spare.mean(axis=0)
    _, singular, axes = np.linalg.svd(spare - usual, full_matrices=False)
    towards = axes.T @ (singular**2 / (singular**2 + np.median(singular) ** 2) * (axes @ usual)) - usual
    return {
        "distances_auc": best_mix(total - along.sum(1), total, along.sum(1), weakest, (offsets**4).sum(1)),
        "tracing_auc": roc_auc_score(is_member, offsets @ towards),
        "readout_scale_auc": best_mix(*((abs(standardised) ** power).sum(1) for power in (1, 2, 4))),
    }


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--cases", nargs="+", default=CASES.split(), help="each is CROP:MEMBERS")
    options.add_argument("--recipe", default="quick")
    options.add_argument("--backbone", default="efficientnet_b0")
    arguments = options.parse_args()
    cache = Cache()
    with bench() as here:
        tests = {crop: pictures(arguments.data / crop / "test", cache) for crop in (*OTHERS, "plantdoc")}
        (here.folder / "drawn").mkdir()
        tests["blank"], _ = examine(list_photos(draw_nothing(here.folder / "drawn" / "blank").parent), cache)
        for case in arguments.cases:
            crop, count = case.split(":")
            pool = pictures(arguments.data / crop / "train", cache)
            members, rest = pool[: int(count)], pool[int(count) :]
            manifest = here.manifest(f"{crop}-{count}", [(photo.path.resolve(), photo.label) for photo in members])
            run = manifest.with_suffix("")
            simulate(manifest, out=run, farms=3, alpha=100, recipe=arguments.recipe, backbone=arguments.backbone)
            model = load_model(run)
            features_of = FeatureExtractor(model, cache).each

            public, others = rest[::2][:1000], rest[1::2][:1000]
            asked = [*members[:1000], *others]
            labels = np.array(model.card.numbers([photo.label for photo in asked]))
            features = features_of(asked)[labels >= 0]
            is_member = (np.arange(len(asked)) < len(members[:1000]))[labels >= 0]
            figures = score_aucs(model, features, labels[labels >= 0], is_member)
            figures |= tensor_aucs(model, features, is_member, features_of(public))

            own = model.classify(features_of(tests[crop]))
            figures |= {"own_familiar": np.mean(own.novelty <= 1), "own_sure": own.sure.mean()}
            for name in (*(other for other in OTHERS if other != crop), "blank"):
                answers = model.classify(features_of(tests[name][:300]))
                figures[f"{name}_unfamiliar"] = np.mean(answers.novelty > 1)
                figures[f"{name}_not_sure"] = 1 - answers.sure.mean()
            show(case=case, **figures)


if __name__ == "__main__":
    main()
