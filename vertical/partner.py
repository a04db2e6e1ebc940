"""A partner's side of vertical learning. A partner, such as a soil lab, has one row for each key and no target."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar

from ..common.arrays import Arrays
from ..common.config.plan import Plan
from ..common.data.tables.examples import inputs_in
from ..common.data.tables.table import Table, read_table
from ..common.data.tables.terms import out_of_range
from ..common.errors import BadMessageError, UserError
from ..common.io.console import counted, say
from ..common.limits import MAX_EXAMPLES
from ..common.protocol.compression import pack, unpack
from ..common.protocol.link import LARGEST_JOB
from . import requests
from .block import ColumnBlock, require_keys
from .disclosure import DisclosureGuard
from .encryption import SLOTS, KeyHolder, SlotLayout, quantized, step_for
from .fit import PartnerFit, fit_partner, repeats_target
from .keys import PsiServer, keys_of
from .parts import PART_FILE, PartnerPart, load_part, stored_parts

MAX_FITS = 2
"""A training asks a partner to fit once, or twice if there are other partners."""
STEPS_PER_SPREAD = 64
NEGLIGIBLE_LOSS = 0.002
"""A part that gives less away is preferred if it adds at most this share to the squared error."""
MAX_LOSS = 0.5
"""A safe part is of no use if its sums miss more than this share of the variance of the fitted ones."""


class Partner(NumPyClient):
    """Answers the farm's requests from one table, as a Flower client.

    Args:
        data: The partner's table.
        keys: The headings of the key's columns, in the same order as the farm gives its own.
        plan: Says which columns are inputs, and which of them are categories.
        out: Where its parts of models are kept, each in a folder with the model's name.
        disclosed: The headings of the columns that the farm may work out.
    """

    def __init__(self, data: Path, keys: Sequence[str], plan: Plan, out: Path, disclosed: Sequence[str] = ()) -> None:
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
        self._guard = DisclosureGuard(self._table.take(self._rows(list(self._row_of))), disclosed)
        self._joined: tuple[Table, ColumnBlock] | None = None
        self._encoded_terms = np.empty((0, 0), np.int64)
        self._key_holder: KeyHolder | None = None
        self._fits = 0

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
            case requests.CommonKeysRequest(), [keys]:
                return [pack({"terms": np.array(self._join(requests.COUNTED_KEYS.validate_json(keys)), np.int64)})]
            case requests.PartialPredictionRequest(), [keys]:
                return [self._partial_prediction(request.model, list(requests.COUNTED_KEYS.validate_json(keys)))]
            case requests.LeaveRequest(), []:
                self.is_done = not request.failure
                self.dismissal = self.dismissal or request.failure or None
                return []
        if self._joined is None:
            raise UserError("This party has started again since the training began. Run all the commands again.")
        return self._reply_when_joined(request, attached, *self._joined)

    def _reply_when_joined(
        self, request: requests.PartnerRequest, attached: list[bytes], joined: Table, block: ColumnBlock
    ) -> list[bytes]:
        width = block.width - 1
        match request, attached, self._key_holder:
            case requests.EncryptedColumnsRequest(start=0), [], _ if request.copies * width <= SLOTS:
                self._key_holder = key_holder = KeyHolder(SlotLayout(width, request.copies))
                return [key_holder.public_key, *self._encrypted_batch(key_holder, 0)]
            case requests.EncryptedColumnsRequest(), [], KeyHolder() as key_holder:
                return self._encrypted_batch(key_holder, request.start)
            case requests.FitRequest(), [remainder, *encrypted], KeyHolder() as key_holder if self._fits < MAX_FITS:
                # A key decrypts once, so how this party reacts to a forged ciphertext cannot reveal the key.
                self._key_holder = None
                self._fits += 1
                products = key_holder.decrypt(encrypted) * step_for(len(block.columns)) ** 2
                return [pack(self._fit(request, unpack(remainder, LARGEST_JOB), products, joined, block))]
        raise BadMessageError(f"its {request.kind} does not fit what came before")

    def _encrypted_batch(self, key_holder: KeyHolder, start: int) -> list[bytes]:
        return key_holder.encrypt(self._encoded_terms[start:][: key_holder.layout.keys_at_once])

    def _join(self, counts: dict[str, int]) -> int:
        """Build this party's block, with each key's row as often as the farm has that key, and count its terms."""
        if sum(counts.values()) > MAX_EXAMPLES:
            raise BadMessageError(f"it claims over {MAX_EXAMPLES:,} rows")
        require_keys(len(counts))
        repeats = np.array(list(counts.values()))
        joined = self._table.take(self._rows(list(counts)))
        key_of_row = np.repeat(np.arange(len(counts)), repeats)
        block = ColumnBlock.of(joined.take(key_of_row), self._kinds, key_of_row)
        if not block.inputs:
            raise UserError(f"{self._table.path} has no column beside its keys that varies among the common keys.")
        self._joined = joined, block
        self._key_holder = None
        self._encoded_terms = quantized(block.columns[repeats.cumsum() - 1, 1:], len(key_of_row))
        say(
            f"{self._table.path}: {counted(len(counts), 'key')} in common, for: "
            f"{', '.join(column.name for column in block.inputs)}."
        )
        return block.width - 1

    def _fit(
        self, request: requests.FitRequest, remainder: Arrays, products: np.ndarray, joined: Table, block: ColumnBlock
    ) -> Arrays:
        """Fit this party's weights, store the closest part that is safe, and return its sums for the common keys."""
        variation, between_keys = (remainder.get(name, np.empty(0)) for name in ("variation", "between_keys"))
        if variation.shape != 2 * between_keys.shape or not 0 < 2 * between_keys.size <= products.shape[-1]:
            raise BadMessageError("its products do not fit its targets")
        if (folder := self._out / request.model).exists():
            raise BadMessageError("it would replace a stored model")
        if repeats_target(block, products, variation):
            return {"repeats_target": np.array(1, np.int64)}
        fitted = fit_partner(block, products, between_keys, request.penalty)
        part, is_limited = self._closest_safe_part(fitted, joined, block)
        part.model_copy(update={"model": request.model}).save(folder / PART_FILE)
        if is_limited:
            say("The best weights could give this party's columns away, so it keeps earlier or simpler ones.")
        say(f"This party's part of the model is in {folder}. Predictions need it.")
        return {
            "sums": part.answers(joined),
            "penalty": np.array(part.penalty, float),
            "freedom": np.array(part.freedom, float),
            "is_limited": np.array(is_limited, np.int64),
        }

    def _closest_safe_part(self, fitted: PartnerFit, joined: Table, block: ColumnBlock) -> tuple[PartnerPart, bool]:
        """Choose among the stored parts and the fit's reductions in rank, and tell whether that costs accuracy."""
        earlier = stored_parts(self._out)
        usable = [part for part in earlier if all(joined.has(column.name) for column in part.inputs)]
        best = block.columns[:, 1:] @ (fitted.weights / fitted.deviations).T
        best -= best.mean(axis=0)
        negligible = max(NEGLIGIBLE_LOSS * fitted.unexplained, 0)
        # A second fit only improves on the first, which can always stand.
        limit = max(MAX_LOSS * (best**2).sum(), negligible) if self._fits == 1 else np.inf

        def with_loss(part: PartnerPart) -> tuple[float, PartnerPart]:
            sums = part.sums(joined)[block.key_of_row]
            sums -= sums.mean(axis=0)
            missed = best - sums @ np.linalg.lstsq(sums, best, rcond=1e-9)[0]
            return max(float((missed**2).sum()), negligible), part

        objection = None
        candidates = map(with_loss, [*usable, *self._reductions(fitted, best, block)])
        for loss, part in sorted(candidates, key=lambda candidate: candidate[0]):
            if objection and loss > limit:
                break
            if part in usable:
                objection = self._guard.objection_to_stored(part)
            else:
                objection = self._guard.objection_to_new(part, earlier, joined)
            if not objection:
                return part, loss > negligible + 1e-9
        raise UserError(objection)

    def _reductions(self, fitted: PartnerFit, outputs: np.ndarray, block: ColumnBlock) -> Iterator[PartnerPart]:
        """Yield the fit as a part of each rank from one up, given its centred `outputs` for the joined rows.

        A part's weights are orthonormal. So its sums carry no numbers but themselves, however the farm forges its
        products, and the farm can give them the penalty that the terms had.
        """
        ranked = np.linalg.svd(outputs, full_matrices=False)[2] @ fitted.weights
        weights = np.linalg.qr(ranked.T)[0].T / fitted.deviations
        steps = (block.columns[:, 1:] @ weights.T).std(axis=0).clip(1e-9) / STEPS_PER_SPREAD
        # The scores of classes add up to one, so they need one sum fewer than their number.
        for rank in range(1, min(max(len(ranked) - 1, 1), len(weights)) + 1):
            yield PartnerPart(
                model="",
                keys=self._keys,
                inputs=block.inputs,
                weights=weights[:rank].tolist(),
                steps=steps[:rank].tolist(),
                penalty=fitted.penalty,
                freedom=round(fitted.freedom, 1),
            )

    def _partial_prediction(self, model: str, keys: list[str]) -> bytes:
        """Pack this party's weighted sums for `keys`, and which keys are outside the range seen in training."""
        part = load_part(PartnerPart, self._out / model)
        table = self._table.take(self._rows(keys))
        for column in part.inputs:
            table.column(column.name)  # Raises if the column is missing.
        if objection := self._guard.objection_to_stored(part):
            raise UserError(objection)
        is_outside = np.any([np.zeros(len(keys)), *out_of_range(table, part.inputs).values()], axis=0)
        say(f"{self._table.path}: answering for {counted(len(keys), 'key')}.")
        return pack({"answers": part.answers(table), "outside": is_outside.astype(np.int64)})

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
