"""A short cut past the reader for a few persons whose table needs no decision.

The reader's checks cost milliseconds, which is more than scoring one person does.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from ml2p.config import DataSettings
from ml2p.data import tables
from ml2p.data.compact import Part, person_keys
from ml2p.data.names import usual
from ml2p.data.tables import Table
from ml2p.data.values import INVALID, number_codes
from ml2p.vae.answers import MISSING, Answers

MOST_CELLS = 20_000


class Tidy:
    """Takes an array; a frame of numbers under exact item names, with or without ids; or one
    person's answers in exactly the columns of the long form."""

    def __init__(self, items: Sequence[str], settings: DataSettings, highest: int) -> None:
        self._places = {name: place for place, name in enumerate(items)}
        self._settings, self._highest = settings, highest
        self._long = [getattr(settings, role) or role for role in ("person", "item", "response")]

    def part(self, table: Table) -> Part | None:
        """None if the reader is needed."""
        is_array = type(table) is np.ndarray and table.shape[1:] == (len(self._places),)
        if not (is_array or tables.is_plain_frame(table)):
            return None
        if not 0 < table.shape[0] * table.shape[1] <= MOST_CELLS:
            return None
        names, cells = list(self._places if is_array else table.columns), tables.cells(table)
        others = [name for name in names if name not in self._places]
        if others == names == self._long:
            ids, names, cells = tables.column(table, names[0]), list(cells[:, 1]), cells[None, :, 2]
            return self._part(ids[:1], names, cells) if len(set(ids.to_list())) == 1 else None
        if not others:
            return self._part(pl.Series(np.arange(1, len(cells) + 1)), names, cells)
        if len(others) > 1 or len(names) == 1 or not self._names_ids(others[0]):
            return None
        cells = np.delete(cells, names.index(others[0]), 1)
        names.remove(others[0])
        return self._part(tables.column(table, others[0]), names, cells)

    def _names_ids(self, name: object) -> bool:
        if name in vars(self._settings).values():
            return name == self._settings.person
        return isinstance(name, str) and bool(usual("person", [name]))

    def _part(self, ids: pl.Series, items: list[str], cells: NDArray[Any]) -> Part | None:
        if len(ids) * len(self._places) > MOST_CELLS:
            return None
        texts = ids.to_list()
        is_clean = ids.dtype == pl.String and all(text and text == text.strip() for text in texts)
        if not (is_clean or (ids.dtype.is_integer() and None not in texts)):
            return None
        try:
            places, numbers = [self._places[name] for name in items], cells.astype(np.float32)
        except (KeyError, TypeError, ValueError):
            return None
        codes = number_codes(numbers, self._settings.missing, self._highest)
        if len(set(texts)) < len(texts) or len(set(places)) < len(places) or INVALID in codes:
            return None
        values = np.full((len(texts), len(self._places)), MISSING, np.int8)
        values[:, places] = codes
        keys = person_keys([str(text).encode() for text in texts])
        return Part(ids.alias("person").to_frame(), Answers(torch.from_numpy(values), keys))
