"""Keep the record of what the farms contributed and were paid, season after season."""

from collections import defaultdict
from datetime import date
from pathlib import Path
from statistics import fmean

from pydantic import BaseModel, ConfigDict, ValidationError

from ...common.errors import UserError
from ...common.io.private_file import PrivateFile, load_private_file

RECORD_FILE = "rewards-record.json"
# Without this a farm that once did badly would never get the chance to do better.
LEAST_FAVOUR = 0.25


class SeasonRewards(BaseModel):
    """Each farm's value and payment for one run."""

    run: str
    day: date
    values: dict[str, float]
    cents: dict[str, int]


class RewardsRecord(PrivateFile):
    """The rewards of all seasons, as they are stored."""

    seasons: dict[str, SeasonRewards] = {}  # noqa: RUF012
    """Keyed by a hash of the run's contributions, so that sharing a budget again replaces the entry."""

    def favour(self) -> dict[str, float]:
        """Return how much likelier than a newcomer each farm is to be drawn for a round, from its past values."""
        relative_values = defaultdict(list)
        for season in self.seasons.values():
            mean_value = fmean(max(value, 0) for value in season.values.values())
            for farm, value in season.values.items():
                relative_values[farm].append(max(value, 0) / mean_value if mean_value else 1)
        return {farm: LEAST_FAVOUR + (1 - LEAST_FAVOUR) * fmean(past) for farm, past in relative_values.items()}


class _RecordOutline(PrivateFile):
    """What tells a record of rewards from any other JSON."""

    model_config = ConfigDict(extra="forbid")

    seasons: dict[str, dict[str, object]]


def load_record(path: Path) -> RewardsRecord:
    """Read the record of rewards at `path`, and refuse any other file, which saving the record would destroy."""
    try:
        _RecordOutline.model_validate_json(path.read_bytes())
    except ValidationError:
        raise UserError(
            f"{path} is not a record of rewards that this farmfed can read, and is left as it is. "
            "Name another file, or restore this one from a backup if it was a record."
        ) from None
    return load_private_file(RewardsRecord, path)
