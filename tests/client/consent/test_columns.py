"""A farm's approval of its table's columns."""

import os
import subprocess
import sys

import pandas as pd
import pytest
from processes import free_address
from records import harvests, saved

from farmfed.client.consent import DeclinedError, terminal
from farmfed.client.consent.columns import read_and_approve
from farmfed.client.tasks.tables import TableTask
from farmfed.common.config.plan import Plan
from farmfed.common.errors import UserError
from farmfed.common.model.file import load_model

RECORDS = harvests().assign(income=harvests(seed=1).rain, owner="Ann Smith")
ORDINARY = {"site", "year", "rain", "nitrogen", "variety"}


def prepared(path, *, allow=(), withhold=(), ask=terminal.ask_nobody, **keys):
    task = TableTask.from_file(path, *read_and_approve(path, path.name, allow, withhold, ask))
    task.prepare(Plan(**{"target": "harvest"} | keys))
    return task


def offered(path, **settings):
    return set(prepared(path, **settings).examples.inputs)


@pytest.fixture(autouse=True)
def keep_the_threads(monkeypatch):
    monkeypatch.setattr("farmfed.client.tasks.tables.threadpool_limits", lambda *limits: None)


@pytest.fixture
def path(tmp_path):
    return saved(RECORDS, tmp_path / "records.csv")


def test_the_first_run_approves_the_ordinary_columns_and_a_later_one_waits(path, capsys):
    assert offered(path) == ORDINARY
    assert "income (it seems to concern money). To approve one, give --allow-columns" in capsys.readouterr().err
    saved(RECORDS.assign(frost=range(300)), path)
    assert offered(path) == offered(path) == ORDINARY
    assert offered(path, allow=["Frost"]) == offered(path) == ORDINARY | {"frost"}


def test_the_options_are_remembered_when_the_file_is_sorted_and_saved_as_a_workbook(path, tmp_path):
    chosen = ORDINARY - {"rain"} | {"income"}
    assert offered(path, allow=["income"], withhold=["rain"]) == offered(path) == chosen
    RECORDS.sort_values("rain").iloc[20:, ::-1].to_excel(tmp_path / "moved.xlsx", index=False)
    assert offered(tmp_path / "moved.xlsx") == chosen
    assert offered(saved(harvests(seed=2).assign(income=1), tmp_path / "neighbour.csv")) == ORDINARY


def test_the_plans_target_chooses_among_a_workbooks_tables(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        RECORDS.to_excel(book, sheet_name="fields", index=False)
        pd.DataFrame({"depth": range(9), "carbon": range(9)}).to_excel(book, sheet_name="soil", index=False)
    assert offered(tmp_path / "book.xlsx") == ORDINARY
    assert offered(tmp_path / "book.xlsx", target="carbon") == {"depth"}


def test_nothing_that_a_run_uses_depends_on_a_withheld_column(path):
    before = prepared(path, withhold=["rain"], columns=["rain", "year"])
    saved(RECORDS.assign(rain=["wet", *range(299)]), path)
    after = prepared(path, columns=["rain", "year"])
    assert not after.examples.table.has("rain")
    assert (after.content_key, after.stamp) == (before.content_key, before.stamp)


@pytest.mark.parametrize("keys", [{"target": "income"}, {"hold_out_by": ["income"]}])
def test_a_plan_that_needs_an_unapproved_column_is_declined(path, keys):
    with pytest.raises(DeclinedError) as declined:
        prepared(path, **keys)
    assert "--allow-columns income" in declined.value.for_the_farm
    assert "income" not in str(declined.value)
    prepared(path, allow=["income"], **keys)


def test_a_plan_cannot_have_a_row_taken_for_the_headings(path):
    with pytest.raises(DeclinedError):
        prepared(path, target=str(RECORDS.rain[3]), columns=[str(RECORDS.income[3])])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"withhold": ["rian"]}, "no column 'rian'"),
        ({"allow": ["owner"]}, "never used"),
        ({"allow": ["rain"], "withhold": ["Rain"]}, "both allowed and withheld"),
    ],
)
def test_options_that_cannot_be_honoured_are_refused(path, options, message):
    with pytest.raises(UserError, match=message):
        prepared(path, **options)


def test_the_farm_is_asked_once(path):
    answers = ["year, rian", "Income, rain", ""]
    for _ in range(2):
        assert offered(path, ask=lambda question: answers.pop(0)) == ORDINARY - {"rain"} | {"income"}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such terminals")
@pytest.mark.parametrize(("typed", "answer"), [(b"yes\n", "yes"), (b"", "")])
def test_a_terminal_gives_its_answer_and_one_that_nobody_watches_gives_none(typed, answer):
    keyboard, screen = os.openpty()
    script = (
        "import os; from farmfed.client.consent import terminal; os.login_tty(os.dup(0)); "
        f"terminal.SECONDS_TO_ANSWER = 0.1; assert terminal.ask_at_terminal('Agreed?') == {answer!r}"
    )
    os.write(keyboard, typed)
    subprocess.run([sys.executable, "-c", script], stdin=screen, check=True, timeout=60)
    assert b"Agreed?" in os.read(keyboard, 1000)
    os.close(keyboard)
    os.close(screen)


def test_an_unattended_farm_declines_a_sensitive_target_until_it_is_approved(machine, path):
    coop = machine()
    address = free_address()
    server = coop.server(address, "--farms", 1, "--target", "income")
    farm = coop.client(path, address).fails("give --allow-columns income")
    assert "A run may use these columns: site, year" in farm.log.partition("Connected")[0]
    coop.client(path, address, "--allow-columns", "income", "--withhold-columns", "rain").succeeds()
    server.succeeds()
    inputs = {column.name for column in load_model(coop.folder / "run").card.columns.inputs}
    assert inputs == ORDINARY - {"rain"} | {"harvest"}
