"""Opening published vectors of any kind, and making a table of them."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.errors import InputError
from raysgns.files.compression import decompressed
from raysgns.files.location import Location
from raysgns.files.scratch import ScratchArray
from raysgns.model.composed import ComposedRows, Pieces
from raysgns.model.formats.own_export import is_export, load_export
from raysgns.model.formats.published import read_word2vec
from raysgns.model.moving_in.fasttext_file import is_fasttext, read_fasttext
from raysgns.model.moving_in.in_memory import InMemory
from raysgns.model.moving_in.source import Outline, Published, Source
from raysgns.model.removed import RemovedKeys
from raysgns.model.stored import StoredRows
from raysgns.model.vectors import KeyedVectors
from raysgns.options.config import Config

log = logging.getLogger("raysgns")

_PICKLE = re.compile(rb"\x80[\x02-\x05]")


@contextmanager
def opened(
    place: Location | InMemory,
    key_type: pa.DataType,
    vector_size: int | None = None,
    warn: Callable[[str], None] = log.warning,
    *,
    binary: bool | None = None,
    no_header: bool = False,
    limit: int | None = None,
) -> Iterator[Source]:
    """A file's content tells its format, and its name the compression. One that is at odds with `binary` is refused.

    `vector_size` helps to read a text file, whose first line gives it otherwise.
    """
    if isinstance(place, Location) and is_export(place):
        place = InMemory.of(load_export(place, limit))
    if isinstance(place, InMemory):
        yield place.open(key_type, warn)
        return
    with decompressed(place) as file:
        start = file.peek()
        if _PICKLE.match(start):
            raise InputError(
                f"{place} is a pickle, such as gensim's save writes. Opening one can run any code, so raysgns never "
                "does. If you trust it, load it with gensim, and give the result to train as initial_vectors or write "
                "it with save_word2vec_format."
            )
        if not is_fasttext(start):
            size, pieces = read_word2vec(file, str(place), key_type, vector_size, warn, binary, no_header, limit)
            yield Source(Outline(size, {}), (Published("keys", *piece) for piece in pieces))
        elif binary is False:
            raise InputError(f"{place} is binary. Leave binary=False out.")
        else:
            yield read_fasttext(file, str(place), key_type, warn, limit)


def load_published(location: Location, binary: bool | None, no_header: bool, limit: int | None) -> KeyedVectors:
    with opened(location, pa.large_string(), binary=binary, no_header=no_header, limit=limit) as source:
        return table_of(source, str(location))


def table_of(source: Source, name: str) -> KeyedVectors:
    """For string keys. With subwords the rows are mapped from scratch files, so only those in use take memory."""
    size = source.outline.vector_size
    own_rows: ScratchArray | list[Array] = ScratchArray(np.float32) if source.outline.ngrams else []
    piece_rows = ScratchArray(np.float32)
    names = []
    counts = []
    ids = [np.zeros(0, np.int64)]
    replacements = []
    for part in source.parts:
        if part.kind == "keys":
            names.append(part.keys)
            counts.append(np.zeros(len(part.keys), np.int64) if part.counts is None else part.counts)
            own_rows.append(part.vectors.reshape(-1))
        elif part.kind == "pieces" and (is_used := part.vectors.any(axis=1)).any():
            ids.append(part.keys.to_numpy()[is_used])
            piece_rows.append(part.vectors[is_used].reshape(-1))
        elif part.kind == "words":
            replacements.append(part)
    vectors = (np.concatenate(own_rows) if isinstance(own_rows, list) else own_rows.mapped()).reshape(-1, size)
    every_key = pa.concat_arrays(names)
    for part in replacements:
        vectors[pc.index_in(part.keys, every_key).to_numpy()] = part.vectors
    encoded = every_key.dictionary_encode()
    keys = encoded.dictionary
    firsts = np.unique(encoded.indices.to_numpy(), return_index=True)[1]
    if repeats := len(vectors) - len(firsts):
        log.warning("%s repeats %d of its keys. The first vector of each is used.", name, repeats)
    stored = StoredRows([vectors], firsts)
    if not source.outline.ngrams:
        return KeyedVectors(keys, np.concatenate(counts)[firsts], stored)
    used = np.concatenate(ids)
    rows = StoredRows([piece_rows.mapped().reshape(-1, size)], np.arange(len(used)))
    pieces = Pieces(used, rows, Config(**source.outline.ngrams), None, RemovedKeys(keys[:0], has_phrases=False))
    return KeyedVectors(keys, np.concatenate(counts)[firsts], ComposedRows(stored, keys, pieces), pieces)
