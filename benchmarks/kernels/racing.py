"""Quality when many threads race on the hot rows, which a machine with few cores cannot show by itself.

The threads take turns in a fixed order. Each trains one stretch on its private copies of the hot
rows, and shares its changes only after every other thread has trained and shared one too. That is
how stale the copies are when all run at the same speed. Left out are the races on the other rows,
where one thread's store can overwrite another's, and threads that fall behind.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

from benchmarks.harness import make_parser, over_seeds, shown, trial
from benchmarks.output import print_table
from raysgns.worker import threads


def in_turns(racing: Sequence[Iterator[bool]], *_: Any) -> None:
    list(itertools.zip_longest(*racing))


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 32])
    arguments = parser.parse_args()

    def row(count: int) -> list[Any]:
        scores = over_seeds(arguments.seeds, lambda seed: trial(arguments, seed=seed, threads=count))
        return [count, *shown(scores, "men", "analogy")]

    with mock.patch.multiple(threads, run_side_by_side=in_turns, _STRETCHES_A_TURN=1):
        print_table(["threads", "MEN", "analogy"], map(row, arguments.threads))


if __name__ == "__main__":
    main()
