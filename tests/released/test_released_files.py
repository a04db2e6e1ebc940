"""Checks that the files which each release stored still open, whole, and give the answers that it gave.

These tests use only the commands, `farmfed.api` and the documented files, so that they outlast any change inside.
`make_archive.py` says what an archive holds. A failure calls for a migration, and never for a new archive.
"""

import json
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from processes import free_address

from farmfed.api import load_model
from farmfed.common.model.file import load_model as read_model_file

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))
# Another CPU adds in another order, which shows more after a network's many layers, and most after training.
TABLES = 1e-5
PHOTOS = 2e-3
TRAINED_TABLES = 2e-3
TRAINED_PHOTOS = 0.02


@pytest.fixture(scope="session", params=ARCHIVES, ids=lambda archive: archive.name.removesuffix(".tar.xz"))
def unpacked(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(request.param) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def recorded(unpacked):
    return json.loads((unpacked / "answers.json").read_text())


@pytest.fixture
def restored(unpacked, machine):
    """Gives an account with the files that the release left in it."""

    def restore(name):
        account = machine(name)
        shutil.copytree(unpacked / name, account.folder, dirs_exist_ok=True)
        return account

    return restore


@pytest.fixture
def coop(restored, monkeypatch):
    account = restored("coop")
    monkeypatch.chdir(account.folder)
    return account


def run(machine, command, **settings):
    return machine.start(*command.split(), **settings).succeeds()


def printed(machine, command):
    return json.loads(run(machine, f"{command} --json").output)


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def tensors(folder):
    return safetensors.numpy.load_file(Path(folder, "model.safetensors"))


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("[!.]*") if file.is_file()}


def words(page):
    return " ".join(re.sub(r"(?s)<style.*?</style>|<[^>]*>", " ", page).split())


def headline_figures(folder):
    headline = re.search(r"(?s)<h1.*?</h1>", Path(folder, "report.html").read_text())[0]
    return re.findall(r"\d+(?:\.\d+)?", words(headline))


def rebuilt_report(coop, folder):
    page = Path(folder, "report.html")
    page.unlink()
    run(coop, f"farmfed report {folder}")
    return words(page.read_text())


def assert_matches(found, expected, tolerance, where="the result"):
    """Compares JSON with what was recorded. A later version may add keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in found, f"{where} lacks {key}"
            assert_matches(found[key], value, tolerance, f"{where}: {key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for place, value in enumerate(expected):
            assert_matches(found[place], value, tolerance, f"{where}: {place}")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=tolerance, abs=tolerance), where
    else:
        assert found == expected, where


def without_novelty(answers):
    """A run that ends now fits today's detector, whose numbers differ. Its doubts must still be the same."""
    return [{key: value for key, value in answer.items() if key != "novelty"} for answer in answers]


def test_there_is_an_archive():
    # Without one, every other test here would be skipped.
    assert ARCHIVES


@pytest.mark.parametrize("model", ["photos", "adapted"])
def test_a_photo_model_answers_from_its_stored_onnx_file(coop, recorded, model):
    process = run(coop, f"farmfed predict {model} unseen --json", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert_matches(json.loads(process.output), recorded["photo_models"][model], PHOTOS)
    # A refused file would be made again in silence, but that takes PyTorch.
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in process.log.splitlines()}
    assert imported & {"onnxruntime", "torch"} == {"onnxruntime"}


@pytest.mark.parametrize("file", ["model.safetensors", "model.onnx"])
@pytest.mark.parametrize("model", ["photos", "adapted"])
def test_either_file_of_a_photo_model_answers_alone(coop, recorded, model, file):
    alone = shutil.copy(Path(model, file), coop.folder)
    assert_matches(load_model(alone).predict("unseen"), recorded["photo_models"][model], PHOTOS)


def test_the_next_season_builds_on_a_photo_model(coop, recorded):
    # No farm has rust now, so all that the new model knows of it comes from the stored one.
    run(coop, recorded["next_season"]["command"])
    assert summary("next")["classes_carried_over"] == ["rust"]
    answers = without_novelty(recorded["next_season"]["answers"])
    assert_matches(load_model("next").predict("unseen"), answers, TRAINED_PHOTOS)
    assert np.array_equal(*(tensors(folder)["readout.home_directions"] for folder in ("photos", "next")))


@pytest.mark.parametrize("model", ["spring", "grades", "network"], ids=["number", "classes", "network"])
def test_a_table_model_answers(coop, recorded, model):
    assert_matches(load_model(model).predict("new.csv"), recorded["table_models"][model], TABLES)


@pytest.mark.parametrize("folder", ["photos", "spring", "grades", "vertical-apart"])
def test_a_finished_run_gets_its_report_again(coop, folder):
    stored = summary(folder)
    figures = headline_figures(folder)
    page = rebuilt_report(coop, folder)
    assert headline_figures(folder) == figures != []
    for name in [*stored.get("farms", ()), *stored.get("partners", ()), *stored.get("classes", ())]:
        assert name in page
    assert "not finished" not in page


def test_a_finished_run_is_never_overwritten(coop):
    before = contents("spring")
    command = "farmfed simulate --data later-records.csv --by site --target harvest --out spring"
    coop.start(*command.split()).fails("never overwritten")
    assert contents("spring") == before


@pytest.mark.parametrize(
    ("folder", "examples", "tolerance"),
    [("stopped-photos", "unseen", TRAINED_PHOTOS), ("stopped-table", "new.csv", TRAINED_TABLES)],
    ids=["photos", "table"],
)
def test_a_run_that_stopped_between_rounds_ends_as_if_it_had_not(coop, recorded, folder, examples, tolerance):
    # The photos' run needs AdaClass's memory, and the table's needs FedDyn's, on the server and on every farm.
    stopped = recorded[folder]
    done = stopped["rounds_done"]
    expected = stopped["summary"]
    assert stopped["stage"] in rebuilt_report(coop, folder)
    log = run(coop, stopped["command"]).log
    assert re.search(r"Round (\d+) of", log)[1] == str(done + 1)

    found = summary(folder)
    assert_matches(found["rounds"][:done], expected["rounds"][:done], 0)
    assert_matches(found["first_model"], expected["first_model"], 0)
    assert_matches(found["plan"], expected["plan"], 0)
    for one, expected_one in zip(found["rounds"][done:], expected["rounds"][done:], strict=True):
        assert one["weights"] == pytest.approx(expected_one["weights"], abs=1e-4)
    for name, farm in expected["farms"].items():
        assert_matches(found["farms"][name], {key: farm[key] for key in ("examples", "classes", "js_divergence")}, 0)
    assert_matches(load_model(folder).predict(examples), without_novelty(stopped["answers"]), tolerance)


def test_a_noisy_solve_goes_on_within_its_epsilon(coop, recorded):
    stopped = recorded["stopped-noisy"]
    assert f"epsilon {stopped['spent']}" in rebuilt_report(coop, "stopped-noisy")
    # The step under way was paid for and lost, so the budget ends one step short. A fresh start would take all.
    run(coop, stopped["command"]).says(stopped["steps"])

    found = summary("stopped-noisy")
    assert found["epsilon_spent"] == pytest.approx(stopped["summary"]["epsilon_spent"], rel=1e-3)
    assert found["epsilon_spent"] <= found["plan"]["epsilon"]
    # Only the last steps' noise is new, so the read-out is like the release's: about 0.7, and else 0.
    readout = tensors("stopped-noisy")["readout.weight"]
    assert np.corrcoef(readout.ravel(), np.ravel(stopped["readout"]))[0, 1] > 0.4


def test_a_farm_collects_its_model_with_its_stored_invitation(coop, restored):
    hill = restored("hill")
    address = free_address()
    model = coop.model("uncollected")
    server = coop.start("farm-server", "--listen", address, "--out", "uncollected").says("Listening")
    hill.client("records.csv", address, "--trust-server", "--wait", 20).succeeds()
    server.succeeds()
    assert coop.model("uncollected") == model
    # The farm's file is written now, and so has a checksum.
    assert hill.model("farm-model") == read_model_file(coop.folder / "uncollected").to_bytes()


def test_an_old_code_joins_and_a_revoked_one_is_refused(coop, machine, recorded):
    status = run(coop, "farm-server status").output
    assert re.search(r"Hill farm +invited", status)
    assert re.search(r"Lake farm +revoked", status)

    address = free_address()
    records = coop.folder / "records.csv"
    server = coop.server(address, "--farms", 1, "--target", "harvest").says("Listening")

    def join(name):
        return machine(name).client(records, address, "--invite", recorded["codes"][name], "--trust-server")

    join("Lake farm").fails("revoked")
    join("Hill farm").succeeds()
    server.succeeds()
    assert list(summary("run")["farms"]) == ["Hill farm"]


def test_the_privacy_ledger_still_binds(coop, restored, recorded):
    # The farm has spent 2 under a ceiling of 3. So 2.5 more is too much, though alone it would not be.
    ridge = restored("ridge")
    ledger = recorded["ledger"]

    def start(epsilon):
        address = free_address()
        options = [*ledger["options"].split(), "--epsilon", epsilon, "--out", f"epsilon-{epsilon}"]
        server = coop.start("farm-server", "--listen", address, *options).says("Listening")
        return server, ridge.client("leaves", address, "--trust-server", "--wait", 20)

    server, farm = start(2.5)
    farm.fails("past its ceiling, epsilon 3")
    server.end()
    _, farm = start(1)
    farm.succeeds().says(f"epsilon {ledger['spent_after_one_more']} of at most 3")


def test_a_later_statement_shows_the_earlier_season(coop, recorded):
    valued = "--privacy trusted-server --contributions true"
    run(coop, f"farmfed simulate --data later-records.csv --by site --target harvest {valued} --out autumn")
    run(coop, "farmfed rewards autumn --budget 70")
    statements = [words(page.read_text()) for page in Path("autumn", "statements").glob("*.html")]
    for paid in recorded["rewards"]["amounts"]:
        [statement] = [page for page in statements if paid["farm"] in page.split()]
        assert "spring" in statement
        assert f"{paid['amount']:,.2f}" in statement


def test_sharing_a_budget_again_replaces_its_season(coop, recorded):
    shutil.rmtree(Path("spring", "statements"))
    assert printed(coop, recorded["rewards"]["command"]) == recorded["rewards"]["amounts"]
    assert len(json.loads(Path("rewards-record.json").read_text())["seasons"]) == 1


def test_a_rewards_record_favours_the_same_farms(coop, recorded):
    run(coop, recorded["rewards"]["favouring"])
    assert [sorted(one["weights"]) for one in summary("favouring")["rounds"]] == recorded["rewards"]["drawn"]


def test_a_vertical_model_predicts_on_one_machine(coop, recorded):
    pytest.importorskip("tenseal")
    answers = printed(coop, "farmfed vertical predict vertical-together new.csv --with weather.csv")
    assert_matches(answers, recorded["vertical"]["together"], TABLES)


def test_a_vertical_model_predicts_with_its_partner_apart(coop, restored, recorded):
    pytest.importorskip("tenseal")
    address = free_address()
    command = f"farmfed vertical predict vertical-apart new.csv --listen {address} --json"
    farm = coop.start(*command.split()).says("Listening")
    run(restored("bureau"), f"farmfed vertical join --data weather.csv --keys site year --server {address} --wait 20")
    assert_matches(json.loads(farm.succeeds().output), recorded["vertical"]["apart"], TABLES)
