"""How time and memory grow: with ten times the corpus, and with ten times the distinct keys under a cap."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import raysgns
from benchmarks import harness
from benchmarks.output import print_table


def repeated(corpus: Path, times: int, scratch: Path) -> list[object]:
    """min_count grows with the corpus, so the vocabulary stays the same."""
    folder = scratch / f"{times}-fold"
    folder.mkdir()
    for copy in range(times):
        for file in harness.parquet_files(corpus):
            (folder / f"{copy}-{file.name}").symlink_to(file.resolve())
    return row(f"the corpus {times}-fold", folder, scratch, min_count=5 * times)


def distinct(keys: int, scratch: Path) -> list[object]:
    """Each key once, between draws by Zipf's law from 200,000 of them."""
    random, shares = np.random.default_rng(0), 1 / np.arange(1, 200_001)
    tokens = np.column_stack([np.arange(keys), random.choice(len(shares), keys, p=shares / shares.sum())]).ravel()
    rows = pa.ListArray.from_arrays(np.arange(0, len(tokens) + 1, 100), pa.array(tokens).cast(pa.string()))
    pq.write_table(pa.table({"text": rows}), scratch / "keys.parquet", row_group_size=10_000)
    return row(
        f"{keys:,} distinct keys, capped at 100,000",
        scratch / "keys.parquet",
        scratch,
        min_count=1,
        max_vocab_size=100_000,
    )


def row(name: str, data: Path, scratch: Path, **options: int) -> list[object]:
    usage = harness.run_raysgns("train", data, "-o", scratch / "model", use_ray=False, epochs=1, **options)
    return [name, f"{raysgns.load(scratch / 'model').report.keys:,}", f"{usage.seconds:.1f}", f"{usage.megabytes:.0f}"]


def main() -> None:
    corpus = harness.make_parser(__doc__, scored=False).parse_args().corpus
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        row("fills the compile cache", harness.parquet_files(corpus)[0], scratch)
        rows = [
            repeated(corpus, 1, scratch),
            repeated(corpus, 10, scratch),
            distinct(2 * 10**6, scratch),
            distinct(20 * 10**6, scratch),
        ]
    print_table(["one epoch of", "keys", "seconds", "peak MB"], rows)


if __name__ == "__main__":
    main()
