"""Writing a table of vectors in the formats that other programs read."""

import functools
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raysgns.arrays import Array
from raysgns.errors import ConfigError, ModelError
from raysgns.files.compression import compressing, extensions_of
from raysgns.files.location import Location, explaining
from raysgns.model.formats import fasttext
from raysgns.model.formats.parquet import arrow_schema, arrow_table, as_lists
from raysgns.model.stored import VectorSource, narrowed

FORMATS = ("parquet", "word2vec", "word2vec-binary", "glove", "fasttext", "projector", "model2vec")
_BY_EXTENSION = {
    ".vec": "word2vec",
    ".txt": "word2vec",
    ".w2v": "word2vec",
    ".bin": "word2vec-binary",
    ".glove": "glove",
}
# Whoever asks for one of these would be surprised by Parquet.
_OTHER_EXTENSIONS = re.compile(r"\.(csv|tsv|jsonl?|np[yz]|pkl|h5|pt|safetensors|arrow|feather|xlsx|kv|model|ftz)")

_FLOATS_A_PIECE = 1 << 20
_GONE_KEYS_A_PIECE = 1 << 13
_ROW_GROUP_BYTES = 32 << 20
_INT8_COLUMNS = ["vector.list.element", "subwords.list.element.vector.list.element"]
# What ends a key for the readers of a format. They split bytes, so white space beyond ASCII is safe.
_WORD2VEC_BREAKS = " \t\n\r\v\f\0"
_OTHER_BREAKS = {"projector": "\t\n\r", "fasttext": "\0"}


class Exported(NamedTuple):
    keys: pa.Array
    counts: Array
    stored: VectorSource

    def pieces(self) -> Iterator[tuple[pa.Array, Array, Array]]:
        """Keys, counts and vectors, a few rows at a time."""
        for rows in runs_of_rows(len(self.keys), self.stored.vector_size):
            yield self.keys[rows], self.counts[rows], self.stored.take(rows)

    def first(self, count: int | None) -> "Exported":
        return Exported(self.keys[:count], self.counts[:count], self.stored)


def runs_of_rows(count: int, vector_size: int) -> Iterator[slice]:
    step = max(1, _FLOATS_A_PIECE // vector_size)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def format_by_name(target: Location) -> str:
    extension, _ = extensions_of(target.name)
    if _OTHER_EXTENSIONS.fullmatch(extension):
        raise ConfigError(
            f"There is no format for the name {target.name}. End it with .parquet, .vec, .txt or .bin, "
            f"or set format to one of {', '.join(FORMATS)}."
        )
    return _BY_EXTENSION.get(extension, "parquet")


def export(
    table: Exported,
    target: Location,
    format: str,
    escape: bool,
    dtype: str = "float32",
    model: fasttext.Surroundings | None = None,
) -> None:
    """In one of the formats whose keys are plain text. Only "fasttext" needs `model`."""
    breaks = _OTHER_BREAKS.get(format, _WORD2VEC_BREAKS)
    keys = table.keys.cast(pa.large_string())
    if not escape:
        _check_keys(keys, breaks, format)
    table = table._replace(keys=_escaped(keys, breaks) if escape else keys)
    if format == "projector":
        _write_projector(table, target, dtype)
    elif format == "fasttext":
        assert model
        with creating(target) as raw, compressing(raw, target) as file:
            for content in fasttext.contents(*table, model):
                file.write(content)
    else:
        _write_word2vec(table, target, format, dtype)


def export_counts(table: Exported, target: Location, escape: bool) -> None:
    """Writes the vocabulary file that goes with word2vec's formats: a key and its count on each line."""
    keys = table.keys.cast(pa.large_string())
    names = (_escaped(keys, _WORD2VEC_BREAKS) if escape else keys).cast(pa.large_binary()).to_pylist()
    with creating(target) as raw, compressing(raw, target) as file:
        file.write(b"".join(b"%b %d\n" % line for line in zip(names, table.counts.tolist(), strict=True)))


def write_parquet(target: Location, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """Gathers small tables into row groups of a useful size."""
    options: dict[str, Any] = {"use_dictionary": False}
    if "scale" in schema.names:  # Parquet stores an int8 in four bytes, unless it is an entry of a dictionary
        options = {"use_dictionary": _INT8_COLUMNS, "compression": "zstd"}
    with creating(target) as file, pq.ParquetWriter(file, schema, **options) as writer:
        group = []
        size = 0
        for table in tables:
            group.append(table)
            size += table.nbytes
            if size >= _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(group))
                group = []
                size = 0
        if group:
            writer.write_table(pa.concat_tables(group))


@contextmanager
def creating(target: Location) -> Iterator[IO[bytes]]:
    with explaining(ModelError, f"write {target}"):
        target.check_writable()
        if target.fs.exists(target.path) and not target.fs.isfile(target.path):
            raise ModelError(f"{target} exists and is not a file. Give the name of a file to write.")
        with target.replacing() as file:
            yield file


def _check_keys(keys: pa.Array, breaks: str, format: str) -> None:
    unfit = keys.filter(pc.match_substring_regex(keys, "^$|[" + "".join(f"\\x{ord(c):02x}" for c in breaks) + "]"))
    if len(unfit):
        others = f" and {len(unfit) - 1:,} more" if len(unfit) > 1 else ""
        raise ModelError(
            f"The {format} format cannot hold the key {unfit[0].as_py()!r}{others}: it has no way to quote an "
            "empty key or a separator. Export to parquet, or set escape to write such keys as in 'new%20york'."
        )


def _escaped(keys: pa.Array, breaks: str) -> pa.Array:
    """Percent-encoding. The sign itself is encoded too, so keys stay distinct, and a lone one is the empty key."""
    for character in "%" + breaks:
        keys = pc.replace_substring(keys, character, f"%{ord(character):02X}")
    return pc.if_else(pc.equal(keys, ""), "%", keys)


def _as_text(vectors: Array, separator: str, dtype: str) -> list[bytes]:
    """Each number has the fewest digits that read back as the same one of its `dtype`."""
    if dtype == "float16":
        bits = narrowed(vectors, dtype)[0].view(np.uint16).reshape(-1)
        numbers = pa.FixedSizeListArray.from_arrays(_float16_texts().take(bits), vectors.shape[1])
    else:
        numbers = as_lists(vectors)
    rows = pc.binary_join(numbers.cast(pa.list_(pa.string())), separator)
    return rows.cast(pa.binary()).to_pylist()  # type: ignore[no-any-return]


@functools.cache
def _float16_texts() -> pa.Array:
    """Of every float16, by its bits. Arrow would print as many digits as a float32 needs."""
    return pa.array(np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(str))


def _write_word2vec(table: Exported, target: Location, format: str, dtype: str) -> None:
    with creating(target) as raw, compressing(raw, target) as file:
        if format != "glove":
            file.write(b"%d %d\n" % (len(table.keys), table.stored.vector_size))
        for keys, _, vectors in table.pieces():
            rows = map(bytes, vectors.astype("<f4")) if format == "word2vec-binary" else _as_text(vectors, " ", dtype)
            names = keys.cast(pa.large_binary()).to_pylist()
            file.write(b"".join(b"%b %b\n" % line for line in zip(names, rows, strict=True)))


def _write_projector(table: Exported, folder: Location, dtype: str) -> None:
    with creating(folder / "metadata.tsv") as labels, creating(folder / "vectors.tsv") as numbers:
        labels.write(b"key\tcount\n")
        for keys, counts, vectors in table.pieces():
            lines = zip(keys.to_pylist(), counts.tolist(), strict=True)
            labels.write("".join(f"{key}\t{count}\n" for key, count in lines).encode())
            numbers.write(b"\n".join(_as_text(vectors, "\t", dtype)) + b"\n")


def export_changes(new: Exported, old: Exported, in_doubt: pa.Array | None, target: Location, dtype: str) -> None:
    """Writes what has changed from one version to another, for whoever holds a copy of the first.

    A copy may hold the keys `in_doubt` otherwise than `old` does, since that was edited after it was published.
    """
    size = new.stored.vector_size
    if (old.keys.type, old.stored.vector_size) != (new.keys.type, size):
        raise ModelError("The two versions differ in their type of key or their vector_size. Export the whole table.")
    schema = arrow_schema(new.keys.type, size, dtype).append(pa.field("gone", pa.bool_()))
    write_parquet(target, schema, _changes(new, old, in_doubt, dtype))


def _changes(new: Exported, old: Exported, in_doubt: pa.Array | None, dtype: str) -> Iterator[pa.Table]:
    places = np.asarray(pc.index_in(new.keys, old.keys).fill_null(-1), np.int64)
    in_doubt = old.keys[:0] if in_doubt is None else in_doubt.cast(old.keys.type)
    stop = 0
    for keys, counts, vectors in new.pieces():
        start = stop
        stop += len(keys)
        changed = (places[start:stop] < 0) | np.asarray(pc.is_in(keys, in_doubt))
        changed[~changed] = (vectors[~changed] != old.stored.take(places[start:stop][~changed])).any(axis=1)
        yield _changed_rows(keys.filter(changed), counts[changed], vectors[changed], dtype, gone=False)
    held = pa.concat_arrays([old.keys, in_doubt]).unique()
    gone = held.filter(pc.invert(pc.is_in(held, new.keys)))
    for start in range(0, len(gone), _GONE_KEYS_A_PIECE):
        keys = gone[start : start + _GONE_KEYS_A_PIECE]
        # Zeros, since many readers of Parquet cannot take a null for a list of a fixed size.
        zeros = np.zeros((len(keys), new.stored.vector_size), np.float32)
        yield _changed_rows(keys, np.zeros(len(keys), np.int64), zeros, dtype, gone=True)


def _changed_rows(keys: pa.Array, counts: Array, vectors: Array, dtype: str, gone: bool) -> pa.Table:
    return arrow_table(keys, counts, vectors, dtype).append_column("gone", pa.array(np.full(len(keys), gone)))
