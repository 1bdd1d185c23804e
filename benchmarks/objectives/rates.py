"""The default learning rate's safety margin: scores at half of it and at twice, in several ordinary settings."""

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.harness import make_parser, over_seeds, shown, trial
from benchmarks.output import print_table
from raysgns.objectives.sgns import SkipGram

SETTINGS = {
    "defaults": {},
    "32 dimensions": {"vector_size": 32},
    "300 dimensions": {"vector_size": 300},
    "15 negatives": {"negative": 15},
    "100,000 tokens": {},
}
FACTORS = (0.5, 1, 2)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--epochs", type=int, default=5)
    arguments = parser.parse_args()
    table = pq.read_table(arguments.corpus, columns=["text"])
    ends = np.cumsum(pc.count_substring(table["text"], " ").to_numpy() + 1)
    small = table[: int(np.searchsorted(ends, 100_000))]

    def cell(name: str, factor: float) -> str:
        options = SETTINGS[name] | {"learning_rate": factor * SkipGram.defaults["train"].learning_rate}
        data, epochs = (small, 5) if name == "100,000 tokens" else (None, arguments.epochs)
        scores = over_seeds(
            arguments.seeds, lambda seed: trial(arguments, data, name, seed=seed, epochs=epochs, **options)
        )
        return " / ".join(shown(scores, "men", "analogy", "loss"))

    header = ["MEN / analogy / loss", *(f"{factor} times the rate" for factor in FACTORS)]
    print_table(header, ([name, *(cell(name, factor) for factor in FACTORS)] for name in SETTINGS))


if __name__ == "__main__":
    main()
