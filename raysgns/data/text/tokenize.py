"""From a column of texts or lists to tokens. Importing this does not import Numba, so queries and the driver may."""

import functools
import itertools
import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array, sums_between
from raysgns.data.columns import STRING, as_keys, is_list
from raysgns.data.text.words import INSTALL_EXTRA, runs_of_letters, spaced_words, unicode_words
from raysgns.errors import ConfigError, InputError
from raysgns.files.location import Location, explaining
from raysgns.options.learning import Analysis

MOST_TOKEN_BYTES = 1 << 20
_MOST_DEFINITION_BYTES = 256 << 20


@dataclass(frozen=True)
class Tokens:
    values: pa.Array  # every row's tokens, end to end, without nulls
    lengths: Array  # int64 for each row
    null_rows: int
    null_tokens: int
    unjoined: "Tokens | None" = None  # as they were read, before any were respelt or joined into phrases


@dataclass(frozen=True)
class Tokenizer:
    """How a model splits texts. A model that has only been given lists has no `name`, and splits at white space."""

    name: str | None = None  # the option `tokenizer`
    word_boundaries: str = "unicode"
    definition: bytes | None = field(default=None, repr=False)  # the content of a tokenizer.json

    @classmethod
    def of(cls, options: Analysis, definition: bytes | None) -> Self:
        return cls(options.tokenizer, options.word_boundaries, definition)

    @property
    def splits_at_spaces(self) -> bool:
        return self.name in (None, "whitespace")

    @property
    def unknown_token(self) -> str | None:
        """One such as [UNK], which stands for every word that a tokenizer.json cannot spell."""
        return None if self.definition is None else _compiled(self.definition).unknown_token

    @property
    def vocabulary(self) -> pa.Array:
        """That of a tokenizer.json, in the order of the ids."""
        assert self.definition is not None
        return _compiled(self.definition).vocabulary

    def split(self, texts: pa.Array, with_numba: bool = True) -> tuple[pa.Array, Array]:
        """Returns the tokens, and their number in each text. Numba is several times as fast, but slow to start."""
        if self.definition is not None:
            return _split_by_definition(texts, self.definition)
        if self.name == "words":
            texts = unicode_words(texts) if self.word_boundaries == "unicode" else runs_of_letters(texts)
        return _split_at_spaces(texts) if with_numba else _split_with_arrow(texts)

    def split_one(self, text: str) -> list[str]:
        """The same tokens for one short text, such as a query, without waiting for Numba."""
        if self.definition is not None:
            return list(self.split(pa.array([text], STRING))[0].to_pylist())
        if self.name == "words" and self.word_boundaries == "unicode":
            text = spaced_words(text)
        elif self.name == "words":
            text = runs_of_letters(pa.array([text], STRING))[0].as_py()
        return text.split()


def tokenize(
    column: pa.Array, tokenizer: Tokenizer, key_type: pa.DataType, name: str, with_numba: bool = True
) -> Tokens:
    """Splits text into tokens. Lists are taken as they are."""
    if not is_list(column.type):
        values, lengths = tokenizer.split(as_keys(column, STRING, name), with_numba)
        _check_lengths(values, name)
        return Tokens(values.cast(key_type), lengths, column.null_count, 0)
    values = as_keys(column.flatten(), key_type, name)
    _check_lengths(values, name)
    lengths = pc.list_value_length(column).fill_null(0).to_numpy().astype(np.int64)
    if values.null_count:
        nulls = np.flatnonzero(values.is_null().to_numpy(zero_copy_only=False))
        lengths -= np.bincount(np.searchsorted(np.cumsum(lengths), nulls, "right"), minlength=len(lengths))
    return Tokens(values.drop_null(), lengths, column.null_count, values.null_count)


def _check_lengths(tokens: pa.Array, name: str) -> None:
    if pa.types.is_integer(tokens.type):
        return
    sizes = pc.binary_length(tokens)
    if (longest := pc.max(sizes).as_py() or 0) > MOST_TOKEN_BYTES:
        start = pc.utf8_slice_codeunits(tokens[pc.index(sizes, longest).as_py()], 0, 20).as_py()
        raise InputError(
            f"{name} has a token of {longest:,} bytes, which starts with {start!r}. A token may have up to "
            f"{MOST_TOKEN_BYTES:,}. Take it out, or choose a tokenizer that splits it."
        )


def _split_at_spaces(texts: pa.Array) -> tuple[pa.Array, Array]:
    from raysgns.kernels.text.hash_table import Strings  # these import Numba
    from raysgns.kernels.text.splitting import split_at_spaces
    from raysgns.vocab.index import as_strings

    strings = as_strings(texts.fill_null(""))
    lengths = np.empty(len(texts), np.int64)
    size = int(strings.offsets[-1] - strings.offsets[0])
    tokens = Strings(np.empty(size + 1, np.uint8), np.empty((size + len(texts)) // 2 + 1, np.int64))
    count = split_at_spaces(strings, tokens, lengths)
    return pa.Array.from_buffers(STRING, count, [None, *map(pa.py_buffer, (tokens.offsets, tokens.data))]), lengths


def _split_with_arrow(texts: pa.Array) -> tuple[pa.Array, Array]:
    lists = pc.utf8_split_whitespace(texts.fill_null(""))
    are_tokens = pc.binary_length(lists.values).to_numpy() > 0  # white space at a text's end gives an empty one
    return lists.values.filter(are_tokens), sums_between(are_tokens.astype(np.int64), lists.offsets.to_numpy())


def read_definition(location: Location) -> bytes:
    """The content of a Hugging Face tokenizer.json, which is checked."""
    with explaining(ConfigError, f"read the tokenizer {location}"), location.fs.open(location.path, "rb") as file:
        definition: bytes = file.read(_MOST_DEFINITION_BYTES + 1)
    if len(definition) > _MOST_DEFINITION_BYTES:
        raise ConfigError(f"The tokenizer {location} is too large: the limit is {_MOST_DEFINITION_BYTES >> 20} MB.")
    try:
        _compiled(definition)
    except ConfigError:
        raise
    except Exception as error:  # the library raises no narrower kind
        raise ConfigError(f"{location} is not a Hugging Face tokenizer.json: {error!r:.200}") from None
    return definition


class _Compiled(NamedTuple):
    encoder: Any
    vocabulary: pa.Array  # in the order of the ids
    unknown_token: str | None


@functools.lru_cache(2)  # a large one takes seconds
def _compiled(definition: bytes) -> _Compiled:
    try:
        import tokenizers
    except ImportError:
        raise ConfigError(f"A tokenizer.json needs the library tokenizers. Install it {INSTALL_EXTRA}") from None
    content = json.loads(definition)
    model = content["model"]
    model.pop("dropout", None)  # or a text would be cut differently at each reading
    encoder = tokenizers.Tokenizer.from_str(json.dumps(content)).compile()
    tokens = list(map(encoder.id_to_token, range(max(encoder.get_vocab().values(), default=-1) + 1)))
    unknown_token = model.get("unk_token") if model.get("unk_id") is None else tokens[model["unk_id"]]
    return _Compiled(encoder, pa.array(tokens, STRING), unknown_token)


def _split_by_definition(texts: pa.Array, definition: bytes) -> tuple[pa.Array, Array]:
    """What the file says of padding, truncation and tokens such as [CLS] is meant for a transformer's input."""
    encoder, vocabulary, _ = _compiled(definition)
    rows = texts.fill_null("").to_pylist()
    try:
        encodings = encoder.encode_batch(rows, add_special_tokens=False, padding=None, truncation=None)
    except Exception as error:
        raise InputError(f"The tokenizer cannot split the text: {str(error)[:200]}") from None
    ids = np.fromiter(itertools.chain.from_iterable(encoding.ids for encoding in encodings), np.int64)
    return vocabulary.take(ids), np.fromiter(map(len, encodings), np.int64)
