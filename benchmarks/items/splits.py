"""Three public logs, each cut into sequences to train on and later ones whose last item is to be predicted.

The folder holds beauty/sequences.parquet and items.parquet, retail/events.parquet and globo/events.parquet.
docs/recommendations.md says where they come from. A validation split ends before the test's rows begin.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

Sequences = list[list]


class Split(NamedTuple):
    train: Sequences  # oldest first, where the log has times
    test: Sequences
    events: pd.DataFrame | None = None  # `train` again, with the columns group, item and time
    half_life: str | None = None  # chosen on the validation split


def beauty(folder: Path, is_validation: bool) -> Split:
    users = [items.tolist() for items in pd.read_parquet(folder / "beauty/sequences.parquet")["items"]]
    return Split([items[:-2] for items in users], [items[:-1] if is_validation else items for items in users])


def retail(folder: Path, is_validation: bool) -> Split:
    """Each later basket is cut twice, at random places."""
    lines = pd.read_parquet(folder / "retail/events.parquet")
    lines = lines[(lines["Quantity"] > 0) & ~lines["InvoiceNo"].str.startswith("C")]
    lines = lines.drop_duplicates(["InvoiceNo", "StockCode"])
    start, stop = ("2011-10-01", "2011-11-01") if is_validation else ("2011-11-01", "2012-01-01")
    baskets, random = _split(lines, "InvoiceNo", "StockCode", "InvoiceDate", start, stop), np.random.default_rng(0)
    cut = [items[: random.integers(2, len(items) + 1)] for items in 2 * baskets.test if len(items) > 1]
    return baskets._replace(test=cut, half_life="45d")


def globo(folder: Path, is_validation: bool) -> Split:
    return globo_window(folder, "2017-10-04 15:00Z" if is_validation else "2017-10-05 15:00Z")


def globo_window(folder: Path, moment: str) -> Split:
    clicks = pd.read_parquet(folder / "globo/events.parquet").sort_values(["time", "item"])
    start = pd.Timestamp(moment)
    return _split(clicks, "session", "item", "time", start, start + pd.Timedelta("2h"))._replace(half_life="15m")


def _split(events: pd.DataFrame, group: str, item: str, time: str, start: object, stop: object) -> Split:
    began = events.groupby(group)[time].transform("min")
    earlier = events[began < start]
    later = events[(began >= start) & (began < stop)]
    train, test = (some.groupby(group, sort=False)[item].agg(list).tolist() for some in (earlier, later))
    # A session may last into the test's hours. Its events there keep the last time before, or they would count most.
    times = earlier[time].where(earlier[time] < start).groupby(earlier[group]).ffill()
    return Split(train, test, pd.DataFrame({"group": earlier[group], "item": earlier[item], "time": times}))


SPLITS: dict[str, Callable[[Path, bool], Split]] = {"beauty": beauty, "retail": retail, "globo": globo}
