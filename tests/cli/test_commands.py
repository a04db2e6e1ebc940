"""The commands, run as users run them."""

import json
import shutil

import pytest
from processes import QUICK, free_address

from farmfed.simulation.data.leaves import DISEASES


def test_predict_and_evaluate_need_only_the_model_file(machine, simulated, leaves):
    field = machine()
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": "nowhere"}
    shutil.copy(simulated / "model.safetensors", field.folder / "leaf.safetensors")
    (field.folder / "leaf.onnx").write_bytes(b"of another model")
    (field.folder / "broken.jpg").write_bytes(b"<html>")
    predict = field.start(
        "farmfed", "predict", "leaf.safetensors", "broken.jpg", leaves / "test", "--json", env=offline
    )
    evaluate = field.start("farmfed", "evaluate", "leaf.safetensors", leaves / "test", "--json", env=offline)
    broken, *answers = json.loads(predict.succeeds().output)
    scores = json.loads(evaluate.succeeds().output)

    assert set(broken) == {"file", "error"}
    for answer in answers:
        assert set(answer) >= {"file", "label", "confidence", "sure", "probabilities"}
        assert answer["confidence"] == answer["probabilities"][answer["label"]] == max(answer["probabilities"].values())
        assert sum(answer["probabilities"].values()) == pytest.approx(1)
    right = sum(f"/{answer['label']}/" in answer["file"] for answer in answers) / len(answers)
    summary = json.loads((simulated / "summary.json").read_text())
    assert scores.pop("calibration_error") == pytest.approx(summary["calibration_error"], abs=0.002)
    for name, curve in scores.pop("roc").items():
        assert curve["auc"] == pytest.approx(summary["roc"][name]["auc"], abs=0.005)
    assert (scores.pop("copies_left_out"), summary["copies_left_out"]) == (None, 0)
    assert scores == {key: summary[key] for key in scores}
    assert scores["accuracy"] == right


def test_the_demo(machine):
    demo = machine().start("farmfed", "demo").succeeds()
    assert "leaves that farmfed draws" in demo.log
    assert "Hard classes:" in demo.log
    for disease, line in zip(DISEASES, demo.output.splitlines(), strict=True):
        assert line.startswith(f"{disease}/")
        assert disease in line.partition(": ")[2]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("farm-client --data empty --server localhost:1", "has no photos"),
        ("farm-client --data flat --server localhost:1", "has 1 file but no class folders"),
        ("farm-client --data absent --server localhost:1", "does not exist"),
        ("farm-client --data junk --server localhost:1", "has no readable photos"),
        ("farm-client --data junk --server localhost:1 --out junk/model", "where nothing is written"),
        ("farm-client --data junk --server localhost:http", "is not an address"),
        ("farm-client --data junk --server localhost:1 --invite abc", "mistyped"),
        ("farm-client --data junk --sever localhost:1", "did you mean --server?"),
        ("farmfed simulate --data nested", "give --layout disease"),
        ("farmfed simulate --data junk --by plot", "not a CSV or Excel manifest"),
        ("farmfed simulate --data junk --aliases a=b b=c", "'b' is an alias"),
        ("farmfed check junk --sheet junk/sheet.html", "where nothing is written"),
        ("farmfed predict model junk --csv junk/rust/a.jpg", "where nothing is written"),
        ("farmfed predict model junk --csv flat/a.jpg", "does not end in .csv"),
        ("farmfed export model --out model.safetensors", "does not end in .onnx"),
        ("farm-server --start-from empty", "There is no model at"),
        ("farmfed simulate --data junk --round 3", "did you mean --rounds?"),
        ("farmfed simulate --data junk --alpha 0", "not a positive number"),
        ("farmfed predict empty flat", "There is no model at"),
        ("farmfed predict plan.toml flat", "not a farmfed model"),
        ("farm-server --farm 3", "did you mean --farms?"),
        ("farm-server --plan plan.toml", "'ronds'; did you mean 'rounds'?"),
        ("farm-server --plan plan.toml", "farms = 0: input should be greater than or equal to 1"),
        ("farm-server --plan absent.toml", "absent.toml: No such file"),
        ("farm-server --recipe fast", "'default', 'quick' or 'paper'"),
        ("farm-server --quorum 4", "more than the 3 farms"),
        ("farm-server revoke nobody", "No farm named"),
    ],
)
def test_mistakes_are_explained(machine, command, message):
    account = machine()
    (account.folder / "empty").mkdir()
    (account.folder / "plan.toml").write_text("ronds = 3\nfarms = 0\n")
    for folder in ("flat", "junk/rust", "nested/a/x", "nested/b/y"):
        (account.folder / folder).mkdir(parents=True)
        (account.folder / folder / "a.jpg").write_text("no photo")
    account.start(*command.split()).fails(message)


def test_a_server_that_is_not_there(machine, leaves):
    client = machine().client(leaves / "test", free_address(), "--wait", 2)
    client.fails("Check the address, and that farm-server is running").says("trying again in")


def test_a_finished_run_is_never_overwritten(machine, simulated, leaves):
    account = machine()
    shutil.copytree(simulated, account.folder / "run")
    account.server(free_address()).fails("finished run")
    shutil.rmtree(account.folder / "run" / "state")
    account.start("farmfed", "simulate", "--data", leaves / "test", "--out", "run", *QUICK).fails("finished run")
    assert account.model() == (simulated / "model.safetensors").read_bytes()


def test_the_cache_is_easy_to_clear(machine):
    account = machine()
    code = account.invite("hill")
    (cache := account.folder / "home" / "cache").mkdir()
    (cache / "photos-1.sqlite").write_text(code)
    account.start("farmfed", "cache", "--clear").succeeds()
    assert not cache.exists()
    assert "hill" in account.start("farm-server", "status").succeeds().output
