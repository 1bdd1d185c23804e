"""Raw text: its scores against those of the same text when clean, and the speed of reading it."""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import raysgns
from benchmarks import harness
from benchmarks.output import print_table

STRAIGHT_QUOTES, CURLY_QUOTES = '""', "“”"


def as_prose(text: str, random: np.random.Generator, quotes: str) -> str:
    """Sentences of about 15 words, with commas, brackets, quotations and names."""
    forms = ["{}", "{},", "{}.", "{};", "{}?", "({})", quotes[0] + "{}" + quotes[1]]
    words = text.split()
    chosen = random.choice(len(forms), len(words), p=[0.85, 0.06, 0.06, 0.005, 0.005, 0.01, 0.01])
    has_capital = (random.random(len(words)) < 0.1) | np.append(True, chosen[:-1] == 2)[: len(words)]
    cased = (
        word.title() if wanted and word.isascii() else word for word, wanted in zip(words, has_capital, strict=True)
    )
    return " ".join(forms[form].format(word) for form, word in zip(chosen, cased, strict=True))


def write_prose(corpus: Path, folder: Path, quotes: str) -> Path:
    """With straight quotes it is all ASCII, which is quicker to read."""
    folder.mkdir()
    random = np.random.default_rng(0)
    for path in sorted(corpus.glob("*.parquet")) or [corpus]:
        texts = [as_prose(text, random, quotes) for text in pq.read_table(path)["text"].to_pylist()]
        texts = [text.encode("ascii", "ignore").decode() for text in texts] if quotes.isascii() else texts
        pq.write_table(pa.table({"text": texts}), folder / path.name)
    return folder


def reading_speed(data: Path, **options: str) -> float:
    """Million tokens a second that one core reads, tokenises and numbers."""
    brief = {"vector_size": 1, "epochs": 1, "sample": 1e-6, "window": 1, "tokenizer": "words"}
    with mock.patch("time.perf_counter", time.process_time):  # so that other programs have less say
        report = raysgns.train(data, **harness.REPEATABLE | brief | options).report
    return report.tokens_read / report.seconds["read"] / 1e6


def main() -> None:
    parser = harness.make_parser(__doc__)
    parser.add_argument("--part", choices=["scores", "speed"], required=True)
    parser.add_argument("--also", type=Path, nargs="*", default=[], help="other texts to time, such as Chinese")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        prose = write_prose(arguments.corpus, Path(scratch) / "prose", CURLY_QUOTES)
        rows = []
        if arguments.part == "scores":
            for name, data in (("clean", arguments.corpus), ("raw", prose)):
                trial = partial(harness.trial, arguments, data, name)
                scores = harness.over_seeds(arguments.seeds, lambda seed, trial=trial: trial(seed=seed))
                rows.append([name, *harness.shown(scores, "men", "analogy")])
            print_table(["text", "MEN", "analogy"], rows)
            return
        for data in (prose, write_prose(arguments.corpus, Path(scratch) / "ASCII", STRAIGHT_QUOTES), *arguments.also):
            turns = [[reading_speed(data, word_boundaries=rule) for rule in ("unicode", "letters")] for _ in range(3)]
            rows.append([data.name, *(f"{statistics.median(speeds):.2f}" for speeds in zip(*turns, strict=True))])
        print_table(["million tokens a second", "unicode", "letters"], rows)


if __name__ == "__main__":
    main()
