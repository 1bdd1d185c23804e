"""What the gate makes of ordinary days, of shuffled tokens and of spam. The corpora are cut into 365 days."""

import argparse
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import raysgns
from benchmarks import harness
from benchmarks.output import print_table

ADVERTS = (
    "buy cheap watches online now best price free shipping click here",
    "win money at the best online casino play now and get a free bonus",
    "work from home and make money fast visit our site today",
)
LIMITS = {"max_surprise": 0.1, "max_loss_rise": 0.03, "max_drift": 0.05, "max_score_drop": 0.03}
VALIDATION_ROWS = 1_000


def shuffled(texts: list[str], random: np.random.Generator) -> list[str]:
    rows = [text.split() for text in texts]
    tokens = random.permutation([token for row in rows for token in row])
    return [" ".join(row) for row in np.split(tokens, np.cumsum([len(row) for row in rows])[:-1])]


def spam(texts: list[str], random: np.random.Generator) -> list[str]:
    """As many tokens as `texts` has. Each row is an advert and the name of a site."""
    rows = sum(len(text.split()) for text in texts) // 13
    return [f"{ADVERTS[random.integers(len(ADVERTS))]} site{random.integers(100)}" for _ in range(rows)]


def night(model: Path, texts: list[str], path: Path, options: dict[str, Any], turn: str = "first") -> raysgns.Report:
    """The report is kept beside the day's file, so that a stopped benchmark can go on."""
    if not (kept := path.with_suffix(f".{turn}.json")).exists():
        if not path.exists():
            pq.write_table(pa.table({"text": texts}), path)
        try:
            report = raysgns.refresh(model, path, **options).report
        except raysgns.GateError as error:
            report = error.report
        kept.write_text(report.model_dump_json())
    return raysgns.Report.model_validate_json(kept.read_text())


def line(name: str, reports: list[raysgns.Report], published: int) -> list[str]:
    surprises, losses, drifts, scores = zip(*(report.gate for report in reports), strict=True)
    figures = (
        ([100 * (check.after / check.before - 1) for check in surprises], "{:+.1f}%"),
        ([100 * (check.after / check.before - 1) for check in losses], "{:+.1f}%"),
        ([check.after for check in drifts], "{:.3f}"),
        ([check.after - check.before for check in scores], "{:+.3f}"),
    )
    ranges = (" to ".join(dict.fromkeys(map(form.format, (min(each), max(each))))) for each, form in figures)
    return [name, *ranges, f"{published} of {len(reports)}"]


def passed(report: raysgns.Report) -> bool:
    return all(check.passed for check in report.gate)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path, nargs="+", help="Parquet files or folders with a column named text")
    parser.add_argument("--pairs", type=Path, required=True, help="rated pairs, such as MEN")
    parser.add_argument("--results", type=Path, help="a folder to work in, so that a stopped run can go on")
    parser.add_argument("--first-days", type=int, default=30, help="that the model is trained on at the start")
    parser.add_argument("--days", type=int, default=30)
    arguments = parser.parse_args()
    files = [file for corpus in arguments.corpora for file in harness.parquet_files(corpus)]
    texts, random = pq.read_table(files, columns=["text"])["text"], np.random.default_rng(0)
    day_rows, last = len(texts) // 365, arguments.first_days + arguments.days

    def days(first: int, count: int = 1) -> list[str]:
        return texts[first * day_rows : (first + count) * day_rows].to_pylist()

    with tempfile.TemporaryDirectory() as name:
        scratch = arguments.results or Path(name)
        scratch.mkdir(exist_ok=True)
        unseen = np.sort(random.choice(np.arange((last + 1) * day_rows, len(texts)), VALIDATION_ROWS, replace=False))
        pq.write_table(pa.table({"text": texts.take(unseen)}), scratch / "validation.parquet")
        options = harness.REPEATABLE | {"replay": 1, "validation": scratch / "validation.parquet"}
        options |= LIMITS | {"score_tests": {"pairs": arguments.pairs}}
        night(scratch / "model", days(0, arguments.first_days), scratch / "first.parquet", options)
        lines, ordinary = [], []
        for day in range(arguments.first_days, last + 1):
            for spoil in (shuffled, spam) if day in (arguments.first_days, last) else ():
                if not (copy := scratch / f"{spoil.__name__}-{day}").exists():
                    shutil.copytree(scratch / "model", copy)
                bad, path = spoil(days(day), random), copy.with_suffix(".parquet")
                verdict = night(copy, bad, path, options)
                # Rows that are rejected at once have no other figures, so they are trained after all.
                lenient = options | {"max_surprise": 100, "retry_rejected": True}
                report = verdict if passed(verdict) else night(copy, bad, path, lenient, "again")
                lines.append(line(f"{spoil.__name__}, on day {day + 1}", [report], int(passed(verdict))))
            if day < last:
                ordinary.append(night(scratch / "model", days(day), scratch / f"{day}.parquet", options))
    lines.insert(0, line(f"days {arguments.first_days + 1} to {last}", ordinary, sum(map(passed, ordinary))))
    print_table(["", "surprise", "rise of the loss", "drift", "Spearman", "published"], lines)


if __name__ == "__main__":
    main()
