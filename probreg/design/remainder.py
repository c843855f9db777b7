"""Leave a few rows out of a table that isn't in memory, by reducing the rest of it once."""

from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd

from probreg.data.columns import Rows
from probreg.design.design import Design
from probreg.design.passes import reduce_over
from probreg.design.scan import finish, merge_partials, reduce_rows
from probreg.linalg.reduction import Partial


@dataclass(frozen=True, eq=False, kw_only=True)
class _Remainder(Design):
    few: Rows
    rest: Partial | None

    def subset(self, positions: np.ndarray) -> Design:
        merged = merge_partials(self.rest, reduce_rows(self.encoder, self.few.take(positions)))
        return replace(Design(**_fields(self)), reduction=finish(self.encoder, merged))


def with_only(design: Design, few: Rows) -> Design:
    """The design, whose `subset` chooses among `few` and keeps all the other rows.

    Rows are known by their values, so `few` must hold every copy of a row that repeats.
    """
    encoder, keys = design.encoder, _keys(few)

    def reduce_others(rows: Rows) -> Partial | None:
        return reduce_rows(encoder, rows.take(~np.isin(_keys(rows), keys)))

    rest = reduce_over(design, "Refitting", reduce_others, merge_partials, len(design.names))
    return _Remainder(**_fields(design), few=few, rest=rest)


def _fields(design: Design) -> dict:
    return {each.name: getattr(design, each.name) for each in fields(Design)}


def _keys(rows: Rows) -> np.ndarray:
    return pd.util.hash_pandas_object(rows.to_frame(), index=False).to_numpy()
