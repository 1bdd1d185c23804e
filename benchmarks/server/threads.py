"""What several workers cost beside one, and what a second thread gains them. All run in one process, for one epoch."""

import argparse
from pathlib import Path

import raysgns
from benchmarks import cost
from benchmarks.harness import parquet_files, score
from benchmarks.output import print_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, nargs="+")
    parser.add_argument("--scorer", required=True)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 8], help="each run has as many servers")
    parser.add_argument("--sample", type=Path, help="for the cost model; by default the first corpus")
    given = parser.parse_args()
    files = [file for corpus in given.corpus for file in parquet_files(corpus)]
    profile = cost.measure(parquet_files(given.sample or given.corpus[0]))

    def row(workers: int, threads: int) -> list[object]:
        machines = {"num_workers": workers, "num_servers": workers, "threads": threads}
        model = raysgns.train(files, epochs=1, use_ray=False, **machines)
        job = cost.Job(model.report.tokens_read, len(model.wv), 1, workers, threads, workers)
        scores = score(given.scorer, "words", model.wv.index_to_key, model.wv.vectors)
        seconds = model.report.seconds["train"], sum(cost.predict(profile, job))
        return [workers, threads, *seconds, scores["men"], scores["analogy"]]

    header = ["workers", "threads", "seconds of training", "predicted", "MEN", "analogy"]
    print_table(header, (row(workers, threads) for workers in given.workers for threads in (1, 2)))


if __name__ == "__main__":
    main()
