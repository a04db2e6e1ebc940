"""Who learns what in a whole run."""

import json
import shutil
from collections import defaultdict

import numpy as np
import pytest
from records import harvests, learnt, saved
from scipy.stats import chisquare
from virtual import SecAggClientManager, tamper_with, vanishing_after, with_payload

from farmfed.client.protection.ledger import Ledger
from farmfed.common.errors import UserError
from farmfed.server.aggregation.dispatch import payload_of
from farmfed.simulation import simulate as simulation
from farmfed.simulation.data.leaves import draw_folder

SUMS = {"name_tests", "name_spelling", "moments", "basis_key", "product", "basis_change", "sizes", "update", "score"}
SUMS |= {"review", "spread", "distances"}
MASKING_STEPS = {"group_secret", "keys", "shares", "confirm", "unmask"}


def test_all_that_the_server_receives_and_sends(in_process, farms, tmp_path):
    records = defaultdict(list)
    for farm, (name, count) in zip(farms, (("smut", 3), ("canker", 6), ("healthy", 480)), strict=True):
        shutil.copytree(farms[farm], tmp_path / farm)
        draw_folder(tmp_path / "drawn" / farm, {"healthy": count}, seed=count)
        shutil.copytree(tmp_path / "drawn" / farm / "healthy", tmp_path / farm / name, dirs_exist_ok=True)
    tampers = {
        farm: lambda request, reply, farm=farm: records[farm].append((request, reply)) or reply for farm in farms
    }
    _, summary = in_process("run", tampers, folders={farm: tmp_path / farm for farm in farms}, rounds=1)

    payloads = defaultdict(list)
    told = defaultdict(set)
    for request, reply in records["farm-1"]:
        told[request["kind"]] |= reply.metrics.keys()
        if payload := payload_of(reply):
            payloads[request["kind"]].append(np.frombuffer(payload, np.uint8))
    assert {kind: keys for kind, keys in told.items() if keys} == {
        "handshake": {"examples", "classes", "has_classes", "misfit", "columns", "trusting", "key", "revision"},
        "train": {"training_examples", "per_class_f1"},
        "class_order": {"per_class_f1"},
        "mark": {"mark"},
    }
    assert not any(reply.num_examples for _, reply in records["farm-1"])
    assert payloads.keys() == SUMS | MASKING_STEPS
    # A mask that was used twice would leave two messages' difference far from uniform.
    differences = [
        a - b for a, b in zip(payloads["product"], payloads["product"][1:], strict=False) if a.size == b.size
    ]
    for messages in (*(payloads[kind] for kind in SUMS), differences):
        values = np.concatenate(messages)
        for part in (values >> 4, values & 15, (values[1:] - values[:-1]) >> 4):
            assert chisquare(np.bincount(part, minlength=16)).pvalue > 1e-7

    assert "smut" not in summary["classes"]
    assert max(summary["rounds"][0]["weights"].values()) == pytest.approx(0.8)
    assert "canker" in summary["classes"]
    assert not any("smut" in json.dumps([request for request, _ in records[farm]]) for farm in farms)


def test_a_solve_that_loses_a_farm_is_kept_or_blurred(in_process, capsys):
    without, _ = in_process("without", names=("farm-1", "farm-3"), recipe="quick")
    early, summary = in_process("early", {"farm-2": vanishing_after(1)}, recipe="quick")
    assert np.abs(early.weights["readout.mean"] - without.weights["readout.mean"]).max() > 1e-3
    assert summary["accuracy"] > 0.7

    steps = []
    whole, _ = in_process(
        "whole", {"farm-2": lambda request, reply: steps.append(request["kind"]) or reply}, recipe="quick"
    )
    late, _ = in_process("late", {"farm-2": vanishing_after(steps.count("product") - 2)}, recipe="quick")
    assert "close enough" in capsys.readouterr().err
    # The farms that are left turn the solution back, and it differs from the whole one only by its last steps.
    difference = late.weights["readout.weight"] - whole.weights["readout.weight"]
    assert 0 < np.linalg.norm(difference) < 0.02 * np.linalg.norm(whole.weights["readout.weight"])


def test_nonsense_in_secure_aggregation_undoes_a_round_and_stops_a_solve(in_process):
    def garbling(kind):
        return lambda request, reply: (
            with_payload(reply, bytes(len(payload_of(reply)))) if request["kind"] == kind else reply
        )

    # The last solve makes an accurate model whatever the rounds did, so it is the network's tensors that tell.
    untrained, _ = in_process("no rounds", rounds=0)
    garbled, summary = in_process("garbled", {"farm-2": garbling("update")}, rounds=1)
    assert [one["kept"] for one in summary["rounds"]] == [False]
    assert garbled.features_key == untrained.features_key
    assert summary["accuracy"] > 0.8
    trained, summary = in_process("sound", rounds=1)
    assert [one["kept"] for one in summary["rounds"]] == [True]
    assert trained.features_key != untrained.features_key
    with pytest.raises(UserError, match="masks hide which"):
        in_process("solve", {"farm-2": garbling("product")}, recipe="quick")


def test_a_farms_revision_cannot_be_worked_out_from_its_photos(tmp_path):
    hashes = [Ledger(tmp_path / farm).secret_hash("the same photos") for farm in ("one", "one", "other")]
    assert hashes[0] == hashes[1] != hashes[2]


def test_all_that_the_server_receives_from_a_table(tmp_path, monkeypatch):
    told = defaultdict(set)
    masked = defaultdict(set)

    def listen(request, reply):
        told[request["kind"]] |= reply.metrics.keys()
        if payload_of(reply):
            masked[request["kind"]].add(bool(request["masking"]))
        return reply

    def listened_to(*arguments):
        clients = SecAggClientManager(*arguments)
        tamper_with(clients.farms["east"], listen)
        return clients

    monkeypatch.setattr(simulation, "VirtualClientManager", listened_to)
    learnt(saved(harvests(), tmp_path / "all.csv"), by="site")
    assert [kind for kind, keys in told.items() if keys] == ["handshake"]
    sums = {
        "column_moments",
        "name_tests",
        "name_spelling",
        "leakage",
        "gram",
        "leverage",
        "level_counts",
        "table_review",
    }
    assert {kind for kind, how in masked.items() if how == {True}} == sums
    assert masked.keys() - sums <= MASKING_STEPS
