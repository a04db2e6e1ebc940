"""A weather bureau or a soil lab: one row for each key, and no target."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar

from ..common.config.plan import Plan
from ..common.data.tables.examples import inputs_in
from ..common.data.tables.table import read_table
from ..common.data.tables.terms import outside, terms_of
from ..common.errors import BadMessageError, UserError
from ..common.io.console import counted, say
from ..common.limits import MAX_EXAMPLES
from ..common.protocol.compression import pack
from . import requests
from .block import Block, require_keys
from .keys import Answerer, keys_of
from .parts import PART_FILE, Part, load_part
from .sealed import Multiplier, Sealer, keys_at_once


class Partner(NumPyClient):
    """Its parts of models are kept under `out`, each in a folder with the model's name."""

    def __init__(self, data: Path, keys: Sequence[str], plan: Plan, out: Path) -> None:
        self.is_done = False
        self.dismissal: str | None = None
        self._table, self._keys, self._out = read_table(data, keys), tuple(keys), out
        self._kinds, notes = inputs_in(self._table, plan, without=keys)
        say(*self._table.notes, *notes)
        self._row_of = self._rows_by_key()
        self._answerer = Answerer(list(self._row_of))
        self._block: Block | None = None
        self._by_key = self._sums = np.empty((0, 0), np.int64)
        self._sealer = Sealer()
        self._multiplier: Multiplier | None = None

    def fit(self, parameters: NDArrays, config: dict[str, Scalar]) -> tuple[NDArrays, int, dict[str, Scalar]]:
        ask = requests.ASK.validate_json(str(config.get("ask")))
        try:
            reply = self._reply(ask, [array.tobytes() for array in parameters])
        except UserError as error:
            # The cause may quote a cell.
            self.dismissal = str(error)
            return [], 0, {"declined": True}
        return [np.frombuffer(part, np.uint8) for part in reply], 0, {}

    def receiving(self, received: int, size: int) -> None: ...

    def _reply(self, ask: requests.Ask, attached: list[bytes]) -> list[bytes]:
        match ask, attached:
            case requests.Match(), [request]:
                if ask.key_columns != len(self._keys):
                    raise UserError(
                        f"The farm's key has {counted(ask.key_columns, 'column')}. Give the same in --keys."
                    )
                return [self._answerer.offer, self._answerer.response(request)]
            case requests.Join(), [keys]:
                return [pack({"gram": self._join(requests.COUNTED_KEYS.validate_json(keys)).gram()})]
            case requests.Answer(), [keys]:
                return [self._answer(ask.model, list(requests.COUNTED_KEYS.validate_json(keys)))]
            case requests.Leave(), []:
                self.is_done, self.dismissal = not ask.failure, self.dismissal or ask.failure or None
                return []
        if self._block is None:
            raise UserError("This party has started again since the training began. Run all the commands again.")
        return self._reply_when_joined(ask, attached, self._block)

    def _reply_when_joined(self, ask: requests.Ask, attached: list[bytes], block: Block) -> list[bytes]:
        match ask, attached:
            case requests.Seal(), []:
                return [
                    self._sealer.public_key,
                    *self._sealer.sealed(self._sums[ask.start :][: keys_at_once(block.width)]),
                ]
            case requests.Multiply(), [public_key, *sealed]:
                require_keys(len(self._by_key), ask.width)
                if not (ask.start and self._multiplier):
                    self._multiplier = Multiplier(public_key, ask.width, block.width - 1)
                self._multiplier.add(sealed, self._by_key[ask.start :][: keys_at_once(ask.width)])
                return self._multiplier.products() if ask.start + keys_at_once(ask.width) >= len(self._by_key) else []
            case requests.Open(), _:
                return [pack({"products": self._sealer.opened(attached, block.width)})]
            case requests.Keep(), [] if np.shape(ask.weights)[1:] == (block.width - 1,):
                Part(model=ask.model, keys=self._keys, inputs=block.inputs, weights=ask.weights).save(
                    self._out / ask.model / PART_FILE
                )
                say(f"This party's part of the model is in {self._out / ask.model}. Predictions need it.")
                return []
        raise BadMessageError(f"its {ask.kind} does not fit what came before")

    def _join(self, counts: dict[str, int]) -> Block:
        if sum(counts.values()) > MAX_EXAMPLES:
            raise BadMessageError(f"it claims over {MAX_EXAMPLES:,} rows")
        require_keys(len(counts), 0)
        repeats = np.array(list(counts.values()))
        joined = self._table.take(np.repeat(self._rows(list(counts)), repeats))
        self._block = block = Block.of(joined, self._kinds, np.repeat(np.arange(len(counts)), repeats))
        if not block.inputs:
            raise UserError(f"{self._table.path} has no column beside its keys that varies among the common keys.")
        self._sums = block.sums()
        self._by_key = self._sums[:, 1:] // repeats[:, None]
        say(
            f"{self._table.path}: {counted(len(counts), 'key')} in common, for: "
            f"{', '.join(one.name for one in block.inputs)}."
        )
        return block

    def _answer(self, model: str, keys: list[str]) -> bytes:
        part, table = load_part(Part, self._out / model), self._table.take(self._rows(keys))
        for one in part.inputs:
            table.column(one.name)
        is_outside = np.any([np.zeros(len(keys)), *outside(table, part.inputs).values()], axis=0)
        say(f"{self._table.path}: answering for {counted(len(keys), 'key')}.")
        return pack({"answers": part.answers(terms_of(table, part.inputs)), "outside": is_outside.astype(np.int64)})

    def _rows(self, keys: list[str]) -> np.ndarray:
        if not self._row_of.keys() >= set(keys):
            raise BadMessageError("it names a key that this party lacks")
        return np.array([self._row_of[key] for key in keys], int)

    def _rows_by_key(self) -> dict[str, int]:
        rows, table = {}, self._table
        for row, key in enumerate(keys_of(table, self._keys)):
            if key and (first := rows.setdefault(key, row)) != row and not self._are_equal(first, row):
                raise UserError(
                    f"Rows {table.rows[first]} and {table.rows[row]} of {table.path} have the same "
                    f"{' and '.join(self._keys)}. Keep one, or their average."
                )
        return rows

    def _are_equal(self, one: int, other: int) -> bool:
        return all(len(self._table.column(name).take(np.array([one, other])).levels[0]) == 1 for name in self._kinds)
