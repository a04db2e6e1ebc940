"""What a server can work out of which farm has which class or category, and of the rare ones."""

import hashlib
import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
from audit import transcript_of
from processes import LIGHT
from records import harvests, saved
from scipy.stats import ks_2samp
from virtual import vanishing_after

from farmfed.client.context import Context
from farmfed.client.handlers import rounds
from farmfed.client.protection.blur import Blur
from farmfed.client.protection.cohort import Cohort
from farmfed.client.tasks.photos import PhotoTask
from farmfed.client.tasks.tables import TableTask
from farmfed.common.config.plan import Plan
from farmfed.common.data.images.catalogue import list_photos, read_photos
from farmfed.common.data.tables.table import read_table
from farmfed.common.errors import UserError
from farmfed.common.io.cache import Cache
from farmfed.common.metrics.scores import confusion_counts
from farmfed.common.protocol.requests.rounds import ClassOrderRequest
from farmfed.common.secagg import blinding
from farmfed.server.stages import names
from farmfed.simulation.data.leaves import DISEASES

RARE = "suspected quarantine virus"
COUNTS = {"north": (20, 16, 0, 4), "south": (6, 2, 0, 24), "east": (0, 12, 30, 2), "west": (9, 5, 0, 5)}
"""Of blight, healthy leaves, mildew and rust. One farm has all the mildew."""
QUICK = Plan(**LIGHT, recipe="quick", grace=0)


@pytest.fixture(scope="module")
def tasks(leaves, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FARMFED_HOME", str(tmp_path_factory.mktemp("audit")))
        cache = Cache()
    photos = read_photos(list_photos(leaves / "train"), cache)
    left = [iter([photo for photo in photos if photo.label == name]) for name in DISEASES]
    held = {
        farm: [
            photo for of_class, count in zip(left, counts, strict=True) for photo in itertools.islice(of_class, count)
        ]
        for farm, counts in COUNTS.items()
    }
    held["west"].append(replace(next(left[0]), label=RARE))
    return lambda: {farm: PhotoTask(own, cache) for farm, own in held.items()}


@pytest.mark.parametrize("privacy", ["trusted-server", "masked"], ids=["control", "product"])
def test_reading_the_classes_from_what_farms_tell_and_the_server_stores(tasks, privacy, tmp_path, capsys):
    plan = Plan(**LIGHT, rounds=4, layers="head", privacy=privacy, grace=0)
    transcript = transcript_of(tasks(), plan, tmp_path / "run", tmp_path / "homes")
    server_says = [line for line in capsys.readouterr().err.splitlines() if not line.startswith("west: ")]
    stored = b"".join(file.read_bytes() for file in transcript.folder.rglob("*") if file.is_file())
    received = dict.fromkeys(COUNTS, "")
    for reply in transcript.replies:
        received[reply.farm] += ascii((reply.metrics, reply.payload))
    found = {
        "the rare class": any("quarantine" in text for text in (*received.values(), *server_says, ascii(stored))),
        "who has mildew": [farm for farm, text in received.items() if "mildew" in text] == ["east"],
        "lists": any(farm["classes"] for farm in transcript.summary["farms"].values()),
        "divergences": any(farm["js_divergence"] for farm in transcript.summary["farms"].values()),
    }
    assert found == dict.fromkeys(found, privacy == "trusted-server")
    assert "mildew" in transcript.model.card.classes, "a disease that one farm alone has reaches the model"
    if privacy == "masked":
        told = {(reply.request["kind"], key) for reply in transcript.replies for key in reply.metrics}
        assert {(kind, key) for kind, key in told if kind != "handshake"} == {
            ("train", "training_examples"),
            ("train", "per_class_f1"),
            ("class_order", "per_class_f1"),
            ("performance", "performance"),
            ("mark", "mark"),
        }, "whatever else a farm comes to tell openly needs a try of its own"


@pytest.mark.parametrize("factor", [1, blinding.LARGEST_FACTOR], ids=["control", "product"])
def test_matching_the_federations_f1_with_the_farms_sizes(tasks, factor, tmp_path, monkeypatch):
    # Every farm has healthy leaves. With F1 near 1, mildew's total falls short of theirs by all but its holder's share.
    monkeypatch.setattr(blinding, "LARGEST_FACTOR", factor)
    transcript = transcript_of(tasks(), Plan(**LIGHT, rounds=1, layers="head", grace=0), tmp_path / "run", tmp_path)
    [ordering] = transcript.opened("class_order")
    differences = np.zeros((4, 4))
    differences[np.triu_indices(4, 1)] = ordering.total["order"]
    shortfall = differences[DISEASES.index("healthy"), DISEASES.index("mildew")]
    share = transcript.summary["rounds"][0]["weights"]["east"]
    assert (abs(1 - shortfall - share) < 0.15) == (factor == 1)


@pytest.mark.parametrize("is_control", [True, False], ids=["control", "product"])
def test_finding_the_only_holder_of_a_hard_class_by_its_score(tasks, is_control, tmp_path, monkeypatch):
    def with_mildew_missed(logits_of, rows, split, classes):
        """Every farm is always right, but takes mildew for rust."""
        truth = split.labels[rows]
        answers = np.where(truth == DISEASES.index("mildew"), DISEASES.index("rust"), truth)
        return {"confusion": confusion_counts(truth, answers, classes)}

    monkeypatch.setattr(rounds, "classification_sums", with_mildew_missed)
    if is_control:
        monkeypatch.setattr(ClassOrderRequest, "fewest_holders", lambda *_: 1)
    transcript = transcript_of(tasks(), Plan(**LIGHT, rounds=4, layers="head", grace=0), tmp_path / "run", tmp_path)
    scores = {one.farm: float(one.metrics["performance"]) for one in transcript.replies if "performance" in one.metrics}
    assert transcript.summary["rounds"][-1]["hard_classes"] == ["mildew"]
    assert [farm for farm in COUNTS if scores[farm] < max(scores.values())] == ["east"] * is_control


@pytest.mark.parametrize("is_control", [True, False], ids=["control", "product"])
def test_subtracting_the_class_counts_without_a_lost_farm(tasks, is_control, tmp_path, monkeypatch):
    # Comparing the two models does beat the shares, as `benchmarks/cohorts.py` measures.
    if is_control:
        monkeypatch.setattr(Context, "blur", lambda *_, **__: Blur())
    errors = []
    for lost in ("north", "south", "west"):
        transcript = transcript_of(tasks(), QUICK, tmp_path / lost, tmp_path / f"{lost}s", {lost: vanishing_after(0)})
        whole, without, *_ = (one.total["counts"] for one in transcript.opened("moments", subset="training"))
        split = tasks()[lost].split(transcript.model.card, QUICK)
        true = split.class_counts(4)
        errors.append(
            [whole - without * (whole.sum() - true.sum()) / without.sum(), whole * true.sum() / whole.sum()] - true
        )
    by_subtracting, by_shares = np.sqrt(np.square(errors).mean(axis=(0, 2)))
    print(f"\nA lost farm's counts: off by {by_subtracting:.1f} photos, and by {by_shares:.1f} from the shares")
    assert (by_subtracting < by_shares) == is_control


def search_of_varieties(tmp_path, rare_rows):
    """Run three farms whose rare varieties are `kind 0`, `kind 1` and so on, each with so many rows."""
    records = harvests()
    records["variety"] = "usual"
    rare = [f"kind {number}" for number in range(40) for _ in range(rare_rows)]
    records.loc[records.index[: len(rare)], "variety"] = rare
    records.loc[records.index[-60:], "variety"] = "other"
    paths = {f"farm-{n}": saved(records.iloc[n::3], tmp_path / f"{n}.csv") for n in range(3)}
    tables = {
        farm: TableTask(lambda plan, path=path: read_table(path), lambda *_: None) for farm, path in paths.items()
    }
    plan = Plan(target="harvest", columns=["variety", "rain"], grace=0)
    return transcript_of(tables, plan, tmp_path / f"run-{rare_rows}", tmp_path / f"homes-{rare_rows}")


@pytest.mark.parametrize("is_control", [True, False], ids=["control", "product"])
def test_confirming_a_guess_at_a_category_from_its_hash(is_control, tmp_path, monkeypatch):
    if is_control:
        honest = Cohort.shared_bytes
        monkeypatch.setattr(
            Cohort, "shared_bytes", lambda self, use, size: b"" if use.startswith("salt") else honest(self, use, size)
        )
    asked = json.dumps([reply.request.get("prefixes") for reply in search_of_varieties(tmp_path, 4).replies])
    assert (hashlib.blake2b(b"usual", digest_size=4).hexdigest() in asked) == is_control


@pytest.mark.parametrize("is_control", [True, False], ids=["control", "product"])
def test_reading_the_counts_of_rare_categories(is_control, tmp_path, monkeypatch):
    if is_control:
        monkeypatch.setattr(
            blinding.Blinder, "_tests", lambda _, shape, most: (np.ones((*shape, most), int), np.arange(most))
        )
    # The second digit has 256 places, of which the rare categories fill some 30.
    runs = [search_of_varieties(tmp_path, rows).opened("name_tests")[1].total["column variety"] for rows in (0, 4)]
    residues = [total[~blinding.is_reached(total)] % blinding.PRIME for total in runs]
    readable = [(tests[:, 0] == 4).sum() for tests in residues]
    assert (readable[1] > readable[0] + 10) == is_control
    if not is_control:
        assert ks_2samp(*(tests.ravel() for tests in residues)).pvalue > 0.01
        assert all(((tests == 0).sum(axis=1) == 1).all() for tests in residues)


@pytest.mark.parametrize("is_control", [True, False], ids=["control", "product"])
def test_having_rare_categories_spelt_out(is_control, tmp_path, monkeypatch, capsys):
    # This server cheats: it ignores the tests, and follows the hashes that have any rows behind them.
    monkeypatch.setattr(names, "is_reached", lambda tests: np.ones(len(tests), bool))
    monkeypatch.setattr(names, "MOST_PREFIXES", 42)
    if is_control:
        monkeypatch.setattr(blinding.Blinder, "proven_counts", lambda self, total: np.full(len(total), 5))
        [variety] = search_of_varieties(tmp_path, 1).opened("name_spelling")
        assert "kind 7" in blinding.texts_in(variety.total["column variety"])
    else:
        with pytest.raises(UserError, match="0 can take part"):
            search_of_varieties(tmp_path, 1)
        assert "asked for a name that too few examples have" in capsys.readouterr().err
