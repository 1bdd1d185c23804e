"""What the advised gate makes of ordinary days of news clicks, of a shop and of Wikipedia, and of spoilt ones.

The folder holds wiki/ and items/, as benchmarks/items/splits.py describes it.
"""

import argparse
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import raysgns
from benchmarks.harness import REPEATABLE
from benchmarks.items.daily import ENDS
from benchmarks.items.hits import CONFIG, hit_rate
from benchmarks.output import print_table

GATE = {"max_surprise": 0.1}
ITEMS = {"config": CONFIG, "vector_size": 32, "epochs": 3, "group_by": "session", "column": "item"}
ADVERTS = (
    "buy cheap watches online now best price free shipping click here",
    "win money at the best online casino play now and get a free bonus",
    "work from home and make money fast visit our site today",
)
WIKI_ROWS_A_DAY = 2_400
SPOILT_NIGHTS = (1, 2, 5, 10, 14, 30, 60, 100, 200, 300)


class Day(NamedTuple):
    events: pd.DataFrame  # the columns are session, item, and other, which is the wrong one
    test: list[list[Any]] | None = None


def globo(folder: Path) -> Iterator[Day]:
    clicks = pd.read_parquet(folder / "items/globo/events.parquet").sort_values(["time", "item"])
    clicks = clicks.assign(other=clicks["user"].astype(clicks["item"].dtype))
    began = clicks.groupby("session")["time"].transform("min")
    day_of = ENDS.searchsorted(clicks["time"], "right")
    for day, end in enumerate(ENDS):
        later = clicks[began.between(end, end + pd.Timedelta("2h"), "left")]
        yield Day(clicks[day_of == day], later.groupby("session")["item"].agg(list).tolist())


def retail(folder: Path) -> Iterator[Day]:
    lines = pd.read_parquet(folder / "items/retail/events.parquet")
    lines = lines.assign(session=lines["InvoiceNo"], item=lines["StockCode"], other=lines["Quantity"].astype(str))
    return (Day(day) for _, day in lines.groupby(pd.to_datetime(lines["InvoiceDate"]).dt.date))


def wiki(folder: Path) -> Iterator[Day]:
    """The wrong column is the first word of each paragraph, as a label would be."""
    texts = pd.read_parquet(folder / "wiki")["text"]
    for start in range(0, len(texts), WIKI_ROWS_A_DAY):
        words = texts[start : start + WIKI_ROWS_A_DAY].str.split().explode().dropna()
        yield Day(pd.DataFrame({"session": words.index, "item": words, "other": words.mask(words.index.duplicated())}))


def shuffled(events: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    return events.assign(item=random.permutation(events["item"]))


def adverts(events: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    """In prose three adverts, and in a log three of the day's own sessions."""
    rows = [advert.split() for advert in ADVERTS]
    if "the" not in set(events["item"]):
        sessions = events.groupby("session")["item"].agg(list)
        rows = [row[:12] for row in sessions[sessions.str.len() > 2].sample(3, random_state=random)]
    chosen = random.integers(3, size=3 * len(events) // sum(map(len, rows)))
    items = pd.Series([rows[number] for number in chosen]).explode().astype(events["item"].dtype)
    return pd.DataFrame({"session": items.index, "item": items})


def unknown_spam(events: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    """95% of the rows get keys that the model has never seen, and keep their structure."""
    sessions = pd.factorize(events["session"])[0]
    items = events["item"]
    renamed = items + 10**6 if pd.api.types.is_integer_dtype(items) else "x" + items.str.upper()
    return events.assign(item=items.where(random.random(sessions.max() + 1)[sessions] < 0.05, renamed))


def wrong_column(events: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    return events.assign(item=events["other"]).dropna(subset="item")


SPOILERS = (shuffled, adverts, unknown_spam, wrong_column)
DATA: dict[str, tuple[Callable[[Path], Iterator[Day]], dict[str, Any]]] = {
    "globo": (globo, ITEMS),
    "retail": (retail, ITEMS),
    "wiki": (wiki, {}),
}


def write(events: pd.DataFrame, path: Path, options: dict[str, Any]) -> Path:
    table = events[["session", "item"]]
    if "group_by" not in options:
        table = table.groupby("session")["item"].agg(" ".join).to_frame("text")
    table.to_parquet(path, index=False)
    return path


def judged(run: Callable[..., raysgns.Model], *arguments: Any, **options: Any) -> float:
    """The lowest ratio of a figure to its limit, which is under 1 if the gate rejected the rows."""
    try:
        report = run(*arguments, **options).report
    except raysgns.GateError as error:
        report = error.report
    return min((check.after / check.limit for check in report.gate if check.limit), default=np.inf)


def live(name: str, arguments: argparse.Namespace, scratch: Path) -> dict[str, list[float]]:
    """The ratios for each kind of day, and where there are tests the hit rates."""
    days, options = DATA[name]
    options = options | REPEATABLE | {"replay": 1}
    random = np.random.default_rng(0)
    model = scratch / "gated"
    (logs := scratch / "logs").mkdir()
    figures = defaultdict(list)
    for night, day in zip(range(arguments.nights + 1), days(arguments.folder), strict=False):
        for spoil in SPOILERS if night in SPOILT_NIGHTS else ():
            path = write(spoil(day.events, random), scratch / f"{spoil.__name__}-{night}.parquet", options)
            figures[spoil.__name__].append(judged(raysgns.update, model, path, path.with_suffix(""), **REPEATABLE))
        write(day.events, logs / f"{night:03}.parquet", options)
        ratio = judged(raysgns.refresh, model, logs, **options, **GATE)
        ungated = raysgns.refresh(scratch / "ungated", logs, **options) if day.test else None
        if night:
            figures["ordinary"].append(ratio)
        if night and ungated and night % 2 == 0:
            figures["with"].append(hit_rate(raysgns.load(model), day.test))
            figures["without"].append(hit_rate(ungated, day.test))
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", nargs="+", choices=DATA, default=list(DATA))
    parser.add_argument("--nights", type=int, default=365, help="the most, after the first training")
    arguments = parser.parse_args()

    def line(name: str) -> list[str]:
        with tempfile.TemporaryDirectory() as scratch:
            figures = live(name, arguments, Path(scratch))
        cells = [name]
        for kind in kinds:
            ratios = figures[kind]
            nearest = min(ratios) if kind == "ordinary" else max(ratios)
            cells.append(f"{sum(ratio < 1 for ratio in ratios)} of {len(ratios)} ({nearest:.2f})")
        rates = (f"{statistics.fmean(figures[gate]):.3f}" for gate in ("with", "without") if figures[gate])
        return [*cells, ", ".join(rates)]

    kinds = ["ordinary", *(spoil.__name__ for spoil in SPOILERS)]
    print_table(["rejected", *kinds, "hit rate with the gate, and without"], map(line, arguments.data))


if __name__ == "__main__":
    main()
