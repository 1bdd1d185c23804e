"""One pass of phrase detection against gensim's Phrases, with the same score and limits. Both start from files."""

import json
import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq
from gensim.models.phrases import Phrases

import raysgns
from benchmarks import harness
from benchmarks.output import print_table


def run_raysgns(corpus: Path, folder: Path) -> tuple[float, float, set[str]]:
    """Joining is not timed by itself, so all of reading and counting the joined text stands for it."""
    harness.run_raysgns("train", corpus, "-o", folder, phrases=1, use_ray=False, epochs=1, vector_size=16, window=1)
    seconds = raysgns.load(folder).report.seconds
    version = json.loads((folder / "manifest.json").read_text())["model"]["folder"]
    lines = pq.read_table(folder / version / "phrases.parquet").to_pylist()
    return seconds["phrases"], seconds["read"] + seconds["count"], {"{first}_{second}".format(**line) for line in lines}


def run_gensim(text: Path) -> tuple[float, float, set[str]]:
    started = time.perf_counter()
    with text.open(encoding="utf-8") as rows:
        threshold = raysgns.Config().phrase_threshold
        frozen = Phrases(map(str.split, rows), min_count=5, threshold=threshold, scoring="npmi").freeze()
    found = time.perf_counter()
    with text.open(encoding="utf-8") as rows:
        for row in rows:
            frozen[row.split()]
    return found - started, time.perf_counter() - found, set(frozen.phrasegrams)


def main() -> None:
    corpus = harness.make_parser(__doc__, scored=False).parse_args().corpus
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        run_raysgns(harness.parquet_files(corpus)[0], scratch / "model")  # fills the compile cache
        *ours, our_phrases = run_raysgns(corpus, scratch / "model")
        *theirs, their_phrases = run_gensim(harness.write_text(corpus, scratch / "corpus.txt"))
    steps = [("finding", ours[0], theirs[0]), ("finding and joining", sum(ours), sum(theirs))]
    print_table(["seconds of", "raysgns", "gensim", "times as fast"], [(*step, step[2] / step[1]) for step in steps])
    shared = our_phrases & their_phrases
    print_table(
        ["phrases of both", "of raysgns alone", "of gensim alone"],
        [(len(shared), len(our_phrases - shared), len(their_phrases - shared))],
    )


if __name__ == "__main__":
    main()
