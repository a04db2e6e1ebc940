"""What a party to vertical learning can work out of another's cells, and what it could without each defence."""

import json
import secrets
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
import pytest
from records import saved

from farmfed.common.config.plan import Plan
from farmfed.common.errors import BadMessageError, UserError
from farmfed.common.protocol.compression import pack, unpack

pytest.importorskip("tenseal", reason="The vertical extra is not installed.")

from farmfed.vertical import lead, partner, requests, training
from farmfed.vertical.disclosure import DisclosureGuard
from farmfed.vertical.encryption import quantized
from farmfed.vertical.links import PartnerLink, simulated_links
from farmfed.vertical.parts import stored_parts

PLOTS = 120
PLAN = Plan(target="harvest")


def cells_of(columns, seed=0):
    return np.random.default_rng(seed).normal(size=(PLOTS, columns)).round(1)


def table(cells):
    return pd.DataFrame(cells).add_prefix("reading ").assign(plot=[f"p{plot:03}" for plot in range(PLOTS)])


def lab(folder, cells, name="lab"):
    folder.mkdir(exist_ok=True)
    return {name: partner.Partner(saved(table(cells), folder / f"{name}.csv"), ["plot"], PLAN, folder / name)}


def train(folder, harvest, partners):
    farm = table(cells_of(1, seed=9)).assign(harvest=harvest + cells_of(1, seed=8)[:, 0] / 2)
    lead.train(saved(farm, folder / "farm.csv"), ["plot"], PLAN, partial(simulated_links, partners), folder, None)


def rebuilt(cells, known):
    """Each column's share of variance that the known columns give, with the best coefficients handed over for free."""
    known = np.column_stack([np.ones(len(cells)), *known])
    return 1 - (cells - known @ np.linalg.lstsq(known, cells, rcond=1e-9)[0]).var(axis=0) / cells.var(axis=0)


@pytest.fixture
def sums(monkeypatch):
    """Every table of sums that a training sends the farm. It fails if the farm is sent any other readable table."""
    received = []
    ask = PartnerLink.ask

    def record(link, request, *attached):
        reply = ask(link, request, *attached)
        if request.kind not in ("intersection", "encrypted-columns"):
            arrays = unpack(b"".join(reply), 10**8)
            received.extend([arrays.pop("sums")] if "sums" in arrays else [])
            assert all(array.size == 1 for array in arrays.values())
        return reply

    monkeypatch.setattr(PartnerLink, "ask", record)
    return received


@pytest.fixture(params=["control", "product"])
def is_control(request, monkeypatch):
    if request.param == "control":
        monkeypatch.setattr(DisclosureGuard, "objection_to_new", lambda *_: None)
    return request.param == "control"


def forged_fit(partners, columns, model=None):
    """Ask for a fit to any columns at all, and store the partner's sums in the fixture `sums`."""
    with simulated_links(partners) as [link]:
        counts = dict.fromkeys(table(columns)["plot"], 1)
        width = link.request_arrays(requests.CommonKeysRequest(), [json.dumps(counts).encode()])["terms"].item()
        products = training._encrypted_products(quantized(np.hstack([columns, columns]), PLOTS), link, width)
        told = pack({"variation": 1e6 * np.eye(columns.shape[1]), "between_keys": np.zeros(columns.shape[1])})
        link.ask(requests.FitRequest(model=model or secrets.token_hex(16), penalty=1e-3), [told, *products])


@pytest.mark.parametrize(
    "cells",
    [cells_of(1), cells_of(9), cells_of(1) * [1, 25.4, 2.54] + cells_of(3, seed=1) / 100],
    ids=["one column", "one column that matters", "one column in three units"],
)
def test_a_weighted_sum_is_never_a_column(tmp_path, sums, is_control, cells):
    with suppress(UserError):
        train(tmp_path, 3 * cells[:, 0], lab(tmp_path, cells))
    assert rebuilt(cells, sums)[0] == pytest.approx(1 if is_control else 0, abs=0.01)


def test_a_sum_of_columns_with_few_values_does_not_sort_the_keys_by_their_rows(tmp_path, sums, is_control):
    cells = (cells_of(3) > 0).astype(int)
    with suppress(UserError):
        train(tmp_path, cells @ [4, 5, 7], lab(tmp_path, cells))
    groups = [pd.get_dummies(one[:, 0]).to_numpy(float) for one in sums]
    assert rebuilt(cells, groups) == pytest.approx(1 if is_control else 0, abs=0.01)


def test_the_digits_of_a_sum_do_not_spell_its_cells(tmp_path, sums, monkeypatch):
    cells = cells_of(2)
    grid = np.stack(np.meshgrid(*[np.arange(-40, 41) / 10] * 2), axis=-1).reshape(-1, 2)

    def rows_decoded(folder):
        train(folder, cells @ [1, 1.2], lab(folder, cells))
        [part] = stored_parts(folder / "lab")  # The try is given the secret weights.
        means, scales = np.array([(column.mean, column.scale) for column in part.inputs]).T
        nearest = np.abs(part.outputs((grid - means) / scales).T - sums[-1]).argmin(axis=1)
        return np.isclose(grid[nearest], cells).all(axis=1).mean()

    assert rows_decoded(tmp_path / "product") < 0.15
    monkeypatch.setattr(partner, "STEPS_PER_SPREAD", 2**40)
    assert rows_decoded(tmp_path / "control") == 1


def test_a_farm_cannot_hand_a_partner_weights(tmp_path):
    request = {"kind": "save-part", "model": "0" * 32, "weights": np.eye(9).tolist()}
    with pytest.raises(ValueError, match="save-part"):
        lab(tmp_path, cells_of(9))["lab"].fit([], {"request": json.dumps(request)})
    assert not (tmp_path / "lab").exists()


def test_a_target_with_many_classes_does_not_bring_every_column(tmp_path, sums, is_control):
    cells = cells_of(9)
    with suppress(UserError):
        forged_fit(lab(tmp_path, cells), cells_of(10, seed=1))
    shares = rebuilt(cells, sums)
    if is_control:
        assert shares.min() > 0.99
    else:
        assert sum(one.shape[1] for one in sums) <= 3
        assert shares.max() < 0.9


def test_training_again_and_again_does_not_bring_every_column(tmp_path, sums, is_control):
    cells = cells_of(9)
    for seed in range(1, 13):
        with suppress(UserError):
            forged_fit(lab(tmp_path, cells), cells_of(1, seed))
    shares = rebuilt(cells, sums)
    if is_control:
        assert shares.min() > 0.99
    else:
        assert 0.2 < shares.mean() < 0.4
        assert shares.max() < 0.9


def test_two_harmless_sums_cannot_differ_by_a_column(tmp_path, sums, is_control):
    cells = cells_of(9)
    for sign in (1, -1):
        with suppress(UserError):
            forged_fit(lab(tmp_path, cells), cells @ np.r_[sign * 2, np.ones(8)][:, None] / 4)
    assert sums
    assert rebuilt(cells, sums)[0] > 0.99 if is_control else rebuilt(cells, sums)[0] < 0.5


def test_a_farm_cannot_make_a_partner_forget_a_sum(tmp_path):
    cells = cells_of(9)
    forged_fit(lab(tmp_path, cells), cells_of(1, seed=1), model="0" * 32)
    with pytest.raises(BadMessageError, match="replace a stored model"):
        forged_fit(lab(tmp_path, cells), cells_of(1, seed=2), model="0" * 32)


def test_two_partners_each_keep_to_their_own_limit(tmp_path, sums, is_control):
    cells = cells_of(8)
    partners = lab(tmp_path, cells[:, :4]) | lab(tmp_path, cells[:, 4:], "bureau")
    train(tmp_path, cells.sum(axis=1), partners)
    assert rebuilt(cells, sums).mean() > 0.45 if is_control else rebuilt(cells, sums).mean() < 0.35


def test_honest_training_shows_the_farm_little_of_the_weather(shared, tmp_path, sums):
    files = [shared / "tables" / f"barley-{name}.csv" for name in ("farm", "weather-bureau")]
    keys, plan = ["site", "year"], Plan(target="yield")
    links = partial(simulated_links, {"bureau": partner.Partner(files[1], keys, plan, tmp_path / "bureau")})
    inputs = lead.train(files[0], keys, plan, links, tmp_path / "run", None)["table"]["inputs"]
    rows = pd.read_csv(files[0]).merge(weather := pd.read_csv(files[1]))
    by_key = [rows.site.str.lower(), rows.year]
    cells = rows.groupby(by_key)[weather.columns[2:]].first().to_numpy()
    # The control opens the products with all the farm's columns, which project the cells onto those.
    hot = [rows[one["name"]].str.lower() == level for one in inputs for level in one["levels"]]
    opened = pd.concat([rows.year * 0 + 1, rows.year, rows["yield"], *hot], axis=1).groupby(by_key).sum()
    control = rebuilt(cells, [opened.to_numpy(float)]).mean()
    assert control > 0.65
    assert rebuilt(cells, sums).mean() < control / 2


def test_a_wide_partner_cannot_rebuild_the_farms_target(tmp_path, monkeypatch):
    cells, harvest = cells_of(PLOTS - 25), 10 * cells_of(1, seed=3)[:, 0]
    decrypted = []
    fit = partner.fit_partner
    monkeypatch.setattr(partner, "fit_partner", lambda *given: decrypted.append(given[1]) or fit(*given))
    # The partner is careless, so only the farm can stop this.
    monkeypatch.setattr("farmfed.vertical.block.KEYS_PER_PARTNER_TERM", 1)
    with pytest.raises(UserError, match="with fewer than 190 the fit would give rows away"):
        train(tmp_path, harvest, lab(tmp_path, cells))
    assert not decrypted
    monkeypatch.setattr(training, "KEYS_PER_PARTNER_TERM", 1)
    train(tmp_path, harvest, lab(tmp_path, cells))
    [part] = stored_parts(tmp_path / "lab")
    terms = table(cells)[[column.name for column in part.inputs]]
    guess = np.linalg.pinv(((terms - terms.mean()) / terms.std()).T) @ decrypted[0][:, 0]
    assert rebuilt(harvest, [guess]) > 0.7
