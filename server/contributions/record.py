"""What the farms contributed and were paid, season after season."""

from collections import defaultdict
from datetime import date
from pathlib import Path
from statistics import fmean

from pydantic import BaseModel

from ...common.io.private_file import PrivateFile, load_private_file

RECORD_FILE = "rewards-record.json"
# Without this a farm that once did badly would never get the chance to do better.
LEAST_FAVOUR = 0.25


class Season(BaseModel):
    run: str
    day: date
    values: dict[str, float]
    cents: dict[str, int]


class Record(PrivateFile):
    seasons: dict[str, Season] = {}  # noqa: RUF012
    """By a hash of the run's contributions, so that sharing a budget again replaces the entry."""

    def favour(self) -> dict[str, float]:
        """How much likelier than a newcomer each farm is to be drawn for a round."""
        standings = defaultdict(list)
        for season in self.seasons.values():
            usual = fmean(max(value, 0) for value in season.values.values())
            for farm, value in season.values.items():
                standings[farm].append(max(value, 0) / usual if usual else 1)
        return {farm: LEAST_FAVOUR + (1 - LEAST_FAVOUR) * fmean(past) for farm, past in standings.items()}


def load_record(path: Path) -> Record:
    return load_private_file(Record, path)
