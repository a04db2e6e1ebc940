"""Reading a plan from a file and options, and explaining what is wrong with it."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ..errors import UserError
from .plan import FILE_KEYS, Plan
from .plugins import added_strategies


def load_plan(file: Path | None, options: Mapping[str, object], *, defaults: Mapping[str, object] = {}) -> Plan:
    """Return the plan that a file and options give, or raise a UserError that reports every problem at once.

    Args:
        file: A TOML file of keys, if there is one.
        options: Keys that win over the file's.
        defaults: Keys that the file's win over, such as a command's own number of farms.
    """
    keys = keys_in(file)
    try:
        return Plan.model_validate({**defaults, **keys, **options}, context=added_strategies)
    except ValidationError as error:
        raise UserError("The plan cannot be used. " + " ".join(map(_explain, error.errors()))) from None


def keys_in(file: Path | None) -> dict[str, Any]:
    """Return the keys in a plan file, with its paths resolved, or none without a file."""
    return with_paths(read_toml(file), file.parent) if file else {}


def read_toml(file: Path) -> dict[str, Any]:
    """Return a TOML file's content, or raise a UserError if it is not one."""
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise UserError(f"{file} is not a TOML file in UTF-8: {error}") from None


def with_paths(keys: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Return a plan's keys with their paths taken as relative to `folder`, the folder of their file."""
    return keys | {key: folder / keys[key] for key in FILE_KEYS if isinstance(keys.get(key), str)}


def _explain(problem: ErrorDetails) -> str:
    """Return one of pydantic's errors as a sentence for the operator."""
    if not problem["loc"]:
        message = problem["msg"].removeprefix("Value error, ")
        return f"{message[0].upper()}{message[1:]}."
    key = ".".join(part for part in problem["loc"] if isinstance(part, str))
    if problem["type"] != "extra_forbidden":
        return f"{key} = {problem['input']!r}: {problem['msg'].removeprefix('Value error, ').lower()}."
    similar = difflib.get_close_matches(key.lower(), Plan.model_fields, n=1)
    return f"There is no key '{key}'" + (f"; did you mean '{similar[0]}'?" if similar else ".")
