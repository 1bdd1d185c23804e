"""Scoring a model on whichever tests the caller has."""

import os
from collections.abc import Sequence
from typing import Any

from raysgns.data.tables.document import PATH_COLUMN
from raysgns.errors import ConfigError
from raysgns.evaluation.documents import score_documents
from raysgns.evaluation.figures import Scores
from raysgns.evaluation.labels import read_labels
from raysgns.evaluation.words.analogies import score_analogies
from raysgns.evaluation.words.analogy_file import read_analogies
from raysgns.evaluation.words.pair_file import read_pairs
from raysgns.evaluation.words.similarity import score_pairs
from raysgns.evaluation.words.spelling import Spellings
from raysgns.files.listing import list_files
from raysgns.files.location import Location, PathLike, StorageOptions
from raysgns.model.model import Model
from raysgns.model.vectors import KeyedVectors
from raysgns.options.config import Config

Paths = PathLike | Sequence[PathLike]


def evaluate(
    model: Model | KeyedVectors | PathLike,
    *,
    pairs: Paths = (),
    analogies: Paths = (),
    labels: Paths = (),
    sequences: Any = (),
    table: str = "words",
    restrict_vocab: int = 300_000,
    case_sensitive: bool = False,
    label_column: str = "label",
    id_column: str | None = None,
    column: str | None = None,
    group_by: str | Sequence[str] | None = None,
    order_by: str | Sequence[str] | None = None,
    session_gap: str | None = None,
    time_format: str | None = None,
    split_time: Any = None,
    trained_on: Any = None,
    only_held_out: bool = False,
    topn: int = 10,
    encoding: str = "utf-8",
    delimiter: str | None = None,
    columns: str | Sequence[str] | None = None,
    list_separator: str | None = None,
    storage_options: StorageOptions = None,
) -> dict[str, Any]:
    """Scores a model, or one table of vectors. The result is what `raysgns evaluate --json` prints.

    `pairs` and `analogies` are files of rated pairs and of analogies, looked up among the first
    `restrict_vocab` keys of `table`. `labels` are files with the documents' ids and a `label_column`.
    Their `id_column` is the model's, unless it is given.
    `sequences` is any input that `train` takes: the last item of each row is predicted from those
    before it. With `only_held_out`, just the rows that the model's `holdout` option left out are
    scored, and with `split_time` just those that end then or later. The baselines count `trained_on`.
    """
    has_sequences = not isinstance(sequences, list | tuple | None) or bool(sequences)
    if not (pairs or analogies or labels or has_sequences):
        raise ConfigError("There is nothing to evaluate on. Give pairs, analogies, labels or sequences.")
    for name, value in (("restrict_vocab", restrict_vocab), ("topn", topn)):
        if not isinstance(value, int) or value < 1:
            raise ConfigError(f"{name} must be a whole number of at least 1, not {value!r}.")
    layout = {name: value for name, value in (("delimiter", delimiter), ("columns", columns)) if value is not None}
    reading = Config(encoding=encoding, storage_options=storage_options, **layout)
    tables = [table]
    if labels:
        tables.append("documents")
    if has_sequences:
        tables += ["queries", "candidates"]
    if isinstance(model, KeyedVectors):
        if has_sequences or table != "words":
            raise ConfigError("sequences and table need a whole model, and this is one of its tables. Give the model.")
        version = None
        keyed = model
        trained = Config()
    else:
        version = (model if isinstance(model, Model) else Model(Location.of(model, storage_options))).pinned(*tables)
        keyed = version.table(table)
        trained = version.config
    if has_sequences and table == "documents":
        raise ConfigError("Sequences hold items, not documents. Set table to words, context or sum.")
    if not has_sequences and any(
        value is not None for value in (group_by, order_by, session_gap, split_time, trained_on)
    ):
        raise ConfigError("group_by, order_by, session_gap, split_time and trained_on apply only to sequences.")
    if only_held_out and not (has_sequences and trained.holdout):
        raise ConfigError("only_held_out needs sequences, and a model that was trained with the holdout option.")

    # Every small file is read first, so that a mistake in the last is found before any long work.
    rated = [(file, read_pairs(file, reading.encoding)) for file in _locations(pairs, storage_options)]
    asked = [(file, read_analogies(file, reading.encoding)) for file in _locations(analogies, storage_options)]
    scores: Scores = {"table": table, "finished": version.finished if version else True}
    if rated or asked:
        tested = keyed.vectors[:restrict_vocab], Spellings(keyed.index_to_key[:restrict_vocab], case_sensitive)
        questions: list[Sequence[str]] = [words for _, test in rated for words in test.words]
        questions += [analogy.words for _, test in asked for analogy in test]
        tested[1].admit((word for words in questions for word in words), keyed)
        scores["pairs"] = [{"file": str(file)} | score_pairs(*tested, test) for file, test in rated]
        scores["analogies"] = [{"file": str(file)} | score_analogies(*tested, test) for file, test in asked]
    if labels:
        documents = version.table("documents") if version else keyed
        groups = list_files(_listed(labels), storage_options, None).groups
        as_trained = {name: getattr(trained, name) for name in ("delimiter", "escape_character", "columns")}
        ids = [PATH_COLUMN] if trained.input_format == "document" else trained.id_columns
        as_trained["id_column"] = id_column or "/".join(ids) or None
        found = read_labels(documents, groups, reading.replacing(column=label_column, **as_trained | layout))
        scores["documents"] = score_documents(documents.vectors, found)
    if has_sequences and version:
        from raysgns.evaluation.sequences.splitting import SequenceTest  # imports Numba

        chosen = {"column": column or None, "group_by": group_by, "order_by": order_by, "session_gap": session_gap}
        chosen |= {"time_format": time_format, "list_separator": list_separator}
        reading = reading.replacing(**{name: value for name, value in chosen.items() if value is not None})
        next_items = SequenceTest(sequences, trained_on, split_time, only_held_out, reading)
        scores["sequences"] = next_items.score(version, table, topn)
    return scores


def _listed(paths: Paths) -> Sequence[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else paths


def _locations(paths: Paths, storage_options: StorageOptions) -> list[Location]:
    return [Location.of(path, storage_options) for path in _listed(paths)]
