"""Read each row's key, and find the keys that two parties share by private set intersection (PSI)."""

from collections.abc import Sequence

import numpy as np
import private_set_intersection.python as psi
from google.protobuf.message import DecodeError

from ..common.data.tables.table import Table
from ..common.data.tables.terms import levels_of
from ..common.errors import BadMessageError, UserError

MAX_KEYS = 1_000_000


def keys_of(table: Table, headings: Sequence[str]) -> list[str]:
    """Return each row's key, made of its cells under `headings` without their spaces.

    The key is empty for a row that lacks one of those cells.
    """
    parts = []
    for heading in headings:
        if (column := table.column(heading)).kind == "date":
            table.numbers(heading, "date")
        names, places = levels_of(table, column.heading)
        parts.append(np.array(["".join(name.split()) for name in names], object)[places])
    keys = ["\t".join(key) if all(key) else "" for key in zip(*parts, strict=True)]
    if len(set(keys)) > MAX_KEYS:
        raise UserError(f"{table.path} has over {MAX_KEYS:,} keys.")
    return keys


class PsiClient:
    """The farm's side of the intersection. It learns which of its keys a partner has, and how many that has in all."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = list(keys)
        self._client = psi.client.CreateWithNewKey(True)
        self.request: bytes = self._client.CreateRequest(self._keys).SerializeToString()

    def intersection(self, setup: bytes, response: bytes) -> set[str]:
        """Return the keys that both parties have.

        Args:
            setup: The partner's `PsiServer.setup`, which holds its encrypted keys.
            response: What the partner's `PsiServer.respond` made of this client's `request`.
        """
        try:
            places = self._client.GetIntersection(psi.ServerSetup.FromString(setup), psi.Response.FromString(response))
        except (DecodeError, RuntimeError) as error:
            raise BadMessageError(f"its keys cannot be read ({error})") from None
        return {self._keys[place] for place in places}


class PsiServer:
    """A partner's side of the intersection. It learns only how many keys the farm has."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._server = psi.server.CreateWithNewKey(True)
        # Whole points, in sorted order, and not a filter: a false match would join the wrong rows.
        self.setup: bytes = self._server.CreateSetupMessage(
            1e-9, 1, list(keys), psi.DataStructure.RAW
        ).SerializeToString()

    def respond(self, request: bytes) -> bytes:
        """Answer a `PsiClient.request`, by encrypting the farm's encrypted keys once more."""
        try:
            return self._server.ProcessRequest(psi.Request.FromString(request)).SerializeToString()
        except (DecodeError, RuntimeError) as error:
            raise BadMessageError(f"the keys cannot be read ({error})") from None
