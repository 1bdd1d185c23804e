"""Tables for the terminal, and figures for the docs."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

FIGURES = Path(__file__).resolve().parent / "figures"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown, a row at a time as they are measured."""
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(_cell(value) for value in row) + " |", flush=True)
    print()


@contextmanager
def panels(name: str, count: int) -> Iterator[Any]:
    """Axes side by side, saved as benchmarks/figures/NAME.png when the block ends."""
    figure = Figure(figsize=(5 * count, 3.6), dpi=85, layout="constrained")
    yield figure.subplots(1, count)
    for axes in figure.axes:
        axes.grid(alpha=0.3)
        axes.legend(fontsize=8)
    FIGURES.mkdir(parents=True, exist_ok=True)
    figure.savefig(FIGURES / f"{name}.png")


def _cell(value: object) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.3g}" if isinstance(value, float) else str(value)
