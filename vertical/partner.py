"""A partner's side of vertical learning. A partner, such as a soil lab, has one row for each key and no target."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar

from ..common.config.plan import Plan
from ..common.data.tables.examples import inputs_in
from ..common.data.tables.table import read_table
from ..common.data.tables.terms import out_of_range, terms_of
from ..common.errors import BadMessageError, UserError
from ..common.io.console import counted, say
from ..common.limits import MAX_EXAMPLES
from ..common.protocol.compression import pack
from . import requests
from .block import ColumnBlock, require_keys
from .encryption import KeyHolder, Multiplier, keys_at_once
from .keys import PsiServer, keys_of
from .parts import PART_FILE, ModelPart, load_part


class Partner(NumPyClient):
    """Answers the farm's requests from one table, as a Flower client.

    Args:
        data: The partner's table.
        keys: The headings of the key's columns, in the same order as the farm gives its own.
        plan: Says which columns are inputs, and which of them are categories.
        out: Where its parts of models are kept, each in a folder with the model's name.
    """

    def __init__(self, data: Path, keys: Sequence[str], plan: Plan, out: Path) -> None:
        self.is_done = False
        self.dismissal: str | None = None
        """Why this party cannot go on, if it cannot."""
        self._table = read_table(data, keys)
        self._keys = tuple(keys)
        self._out = out
        self._kinds, notes = inputs_in(self._table, plan, without=keys)
        say(*self._table.notes, *notes)
        self._row_of = self._rows_by_key()
        self._psi_server = PsiServer(list(self._row_of))
        self._block: ColumnBlock | None = None
        self._terms_by_key = self._sums = np.empty((0, 0), np.int64)
        self._key_holder = KeyHolder()
        self._multiplier: Multiplier | None = None

    def fit(self, parameters: NDArrays, config: dict[str, Scalar]) -> tuple[NDArrays, int, dict[str, Scalar]]:
        """Answer the request in `config`, whose attachments are the `parameters`, or decline it."""
        request = requests.PARTNER_REQUEST.validate_json(str(config.get("request")))
        try:
            reply = self._reply(request, [array.tobytes() for array in parameters])
        except UserError as error:
            # The cause may quote a cell, so it stays here and the farm hears only of a refusal.
            self.dismissal = str(error)
            return [], 0, {"declined": True}
        return [np.frombuffer(part, np.uint8) for part in reply], 0, {}

    def receiving(self, received: int, size: int) -> None:
        """Ignore the progress of a download, which the connection reports to its watcher."""

    def _reply(self, request: requests.PartnerRequest, attached: list[bytes]) -> list[bytes]:
        match request, attached:
            case requests.IntersectionRequest(), [psi_request]:
                if request.key_columns != len(self._keys):
                    raise UserError(
                        f"The farm's key has {counted(request.key_columns, 'column')}. Give the same in --keys."
                    )
                return [self._psi_server.setup, self._psi_server.respond(psi_request)]
            case requests.OwnGramRequest(), [keys]:
                return [pack({"gram": self._join(requests.COUNTED_KEYS.validate_json(keys)).gram()})]
            case requests.PartialPredictionRequest(), [keys]:
                return [self._partial_prediction(request.model, list(requests.COUNTED_KEYS.validate_json(keys)))]
            case requests.LeaveRequest(), []:
                self.is_done = not request.failure
                self.dismissal = self.dismissal or request.failure or None
                return []
        if self._block is None:
            raise UserError("This party has started again since the training began. Run all the commands again.")
        return self._reply_when_joined(request, attached, self._block)

    def _reply_when_joined(
        self, request: requests.PartnerRequest, attached: list[bytes], block: ColumnBlock
    ) -> list[bytes]:
        match request, attached:
            case requests.EncryptedColumnsRequest(), []:
                return [
                    self._key_holder.public_key,
                    *self._key_holder.encrypt(self._sums[request.start :][: keys_at_once(block.width)]),
                ]
            case requests.EncryptedProductsRequest(), [public_key, *ciphertexts]:
                require_keys(len(self._terms_by_key), request.width)
                if not (request.start and self._multiplier):
                    self._multiplier = Multiplier(public_key, request.width, block.width - 1)
                self._multiplier.add(ciphertexts, self._terms_by_key[request.start :][: keys_at_once(request.width)])
                is_last_batch = request.start + keys_at_once(request.width) >= len(self._terms_by_key)
                return self._multiplier.products() if is_last_batch else []
            case requests.DecryptedProductsRequest(), _:
                return [pack({"products": self._key_holder.decrypt(attached, block.width)})]
            case requests.SavePartRequest(), [] if np.shape(request.weights)[1:] == (block.width - 1,):
                ModelPart(model=request.model, keys=self._keys, inputs=block.inputs, weights=request.weights).save(
                    self._out / request.model / PART_FILE
                )
                say(f"This party's part of the model is in {self._out / request.model}. Predictions need it.")
                return []
        raise BadMessageError(f"its {request.kind} does not fit what came before")

    def _join(self, counts: dict[str, int]) -> ColumnBlock:
        """Build this party's block, with each key's row repeated as often as the farm has that key."""
        if sum(counts.values()) > MAX_EXAMPLES:
            raise BadMessageError(f"it claims over {MAX_EXAMPLES:,} rows")
        require_keys(len(counts), 0)
        repeats = np.array(list(counts.values()))
        joined = self._table.take(np.repeat(self._rows(list(counts)), repeats))
        self._block = block = ColumnBlock.of(joined, self._kinds, np.repeat(np.arange(len(counts)), repeats))
        if not block.inputs:
            raise UserError(f"{self._table.path} has no column beside its keys that varies among the common keys.")
        self._sums = block.sums_by_key()
        self._terms_by_key = self._sums[:, 1:] // repeats[:, None]
        say(
            f"{self._table.path}: {counted(len(counts), 'key')} in common, for: "
            f"{', '.join(column.name for column in block.inputs)}."
        )
        return block

    def _partial_prediction(self, model: str, keys: list[str]) -> bytes:
        """Pack this party's share of the outputs for `keys`, and which keys are outside the range seen in training."""
        part = load_part(ModelPart, self._out / model)
        table = self._table.take(self._rows(keys))
        for column in part.inputs:
            table.column(column.name)  # Raises if the column is missing.
        is_outside = np.any([np.zeros(len(keys)), *out_of_range(table, part.inputs).values()], axis=0)
        say(f"{self._table.path}: answering for {counted(len(keys), 'key')}.")
        return pack({"answers": part.outputs(terms_of(table, part.inputs)), "outside": is_outside.astype(np.int64)})

    def _rows(self, keys: list[str]) -> np.ndarray:
        if not self._row_of.keys() >= set(keys):
            raise BadMessageError("it names a key that this party lacks")
        return np.array([self._row_of[key] for key in keys], int)

    def _rows_by_key(self) -> dict[str, int]:
        """Return the row of each key. A key may repeat only in rows that agree in every input."""
        rows = {}
        table = self._table
        for row, key in enumerate(keys_of(table, self._keys)):
            if key and (first := rows.setdefault(key, row)) != row and not self._are_equal(first, row):
                raise UserError(
                    f"Rows {table.row_name(first)} and {table.row_name(row)} of {table.path} have the same "
                    f"{' and '.join(self._keys)}. Keep one, or their average."
                )
        return rows

    def _are_equal(self, row: int, other_row: int) -> bool:
        return all(
            len(self._table.column(name).take(np.array([row, other_row])).levels[0]) == 1 for name in self._kinds
        )
