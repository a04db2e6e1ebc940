"""Who can read a run's folder, and how long its saved sums last."""

import sys

import pytest
from records import harvests, learnt, saved

from farmfed.common.config.plan import Plan
from farmfed.common.io.cache import Cache
from farmfed.server.checkpoint import RunFolder
from farmfed.server.runs import open_run

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")


def open_to_others(*paths):
    return [path for path in paths if path.stat().st_mode & 0o077]


def test_an_older_run_is_closed_when_it_resumes_and_keeps_its_sums(tmp_path):
    with open_run(tmp_path / "run", Plan(), "test") as (folder, state):
        folder.save(state)
    folder.sums.mkdir()
    (folder.sums / "total").touch()
    paths = [folder.sums.parent, *folder.sums.parent.rglob("*")]
    for path in paths:
        path.chmod(0o755)
    with open_run(tmp_path / "run", Plan(), "test"):
        assert open_to_others(*paths) == []


def test_a_finished_run_has_no_sums_even_after_a_crash(tmp_path):
    learnt(saved(harvests(), tmp_path / "all.csv"), out=tmp_path / "run")
    folder = RunFolder(tmp_path / "run")
    assert open_to_others(folder.path / "state", folder.path / "partition.json") == []
    assert not folder.sums.exists()

    state = folder.load()
    folder.sums.mkdir()
    with open_run(folder.path, state.plan, state.source, offer_again=True):
        assert not folder.sums.exists()


def test_the_feature_cache_closes_a_folder_that_was_there_before_it(tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache").chmod(0o755)
    assert open_to_others(Cache(tmp_path / "cache").folder) == []
