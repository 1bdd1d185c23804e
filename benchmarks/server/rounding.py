"""What 8-bit rows cost in quality: the same runs on eight workers, with rows that travel as float32."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.harness import make_parser, over_seeds, shown, trial
from benchmarks.output import print_table
from benchmarks.server.scale import MEASURES
from raysgns.arrays import Array
from raysgns.kernels.rounding import Rounded
from raysgns.kernels.rows import Rows
from raysgns.options.objective_defaults import DEFAULTS
from raysgns.protocol.messages import RoundedRows


@contextmanager
def exact_rows() -> Iterator[None]:
    allocate = RoundedRows.allocate

    def allocate_floats(count: int, size: int) -> RoundedRows:
        return allocate(count, 0)._replace(levels=np.zeros((count, size), np.float32))

    def rows(table: Rows, frozen: Array, numbers: Array, _: bool, rounded: Rounded) -> None:
        levels, scales, sums = rounded
        levels[:] = table.vectors[numbers, : levels.shape[1]]
        scales[:] = 1
        sums[:] = table.sums[numbers]

    def changes(table: Rows, slots: Array, origins: Array, pulled: Rounded, _: Array, rounded: Rounded) -> None:
        levels, scales, gains = rounded
        levels[:] = table.vectors[slots, : levels.shape[1]] - pulled[0][origins[slots]]
        scales[:] = 1
        gains[:] = table.sums[slots] - pulled[2][origins[slots]]

    with (
        mock.patch.object(RoundedRows, "allocate", allocate_floats),
        mock.patch("raysgns.server.table.round_rows", rows),
        mock.patch("raysgns.worker.block.round_changes", changes),
    ):
        yield


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--objective", choices=list(MEASURES), default="sgns")
    arguments = parser.parse_args()
    usual, names = DEFAULTS[arguments.objective].by_kind["train"], MEASURES[arguments.objective]
    objective = {"objective": "spherical", "id_column": "id"} if arguments.objective == "spherical" else {}
    cases: dict[str, dict[str, Any]] = {
        "defaults": {},
        "three times the epochs": {"epochs": 3 * usual.epochs},
        "a tenth of the rate": {"learning_rate": usual.learning_rate / 10},
    }

    def cells(options: dict[str, Any], variant: str) -> list[str]:
        with exact_rows() if variant else nullcontext():
            scores = over_seeds(
                arguments.seeds,
                lambda seed: trial(arguments, None, variant, seed=seed, num_workers=8, **objective, **options),
            )
        return shown(scores, *names)

    print_table(
        ["", *(f"{kind} {name}" for kind in ("8 bits", "float32") for name in names.values())],
        ([case, *cells(options, ""), *cells(options, "float32")] for case, options in cases.items()),
    )


if __name__ == "__main__":
    main()
