"""Ids, items and groups, in whatever way a program has written them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.data.columns import INTEGER, STRING, FieldError, as_keys, id_key_type, is_among, nulled, scalar_key_type
from raysgns.data.fields.times import MISSING_WORDS, printed_times
from raysgns.options.settled_columns import Spelling

MOST_FIELD_BYTES = 1 << 20
_DATABASE_NULL = "\\N"
# Three zeros are left alone, since 17.000 is also how seventeen thousand is written.
_WITH_ZEROS = r"^(-?\d+)(\.0{1,2}|\.0{4,}|,00?)$"
# As R, Python and Java print large floats. From 2^53 on, a float with no exponent has lost digits too.
_FLOAT = r"^-?(\d(\.\d+)?[eE]\+\d\d|\d\.\d+E\d\d?|9\d{15}\.0)$"
_NUMBER = rf"^-?\d+$|{_WITH_ZEROS}|{_FLOAT}"
_PATTERNS: dict[Spelling, str] = {
    "numbers": _NUMBER,
    "hashes": r"^[0-9a-fA-F][0-9a-fA-F-]{15,}$",
    "times": r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d.{0,20})?$",
}
# A few names, such as "guest", do not make a column one of names.
_MOST_OF_THE_VALUES = 0.9
_SAMPLE_VALUES = 1 << 16


@dataclass(frozen=True)
class KeyRule:
    """How the values of one column become keys, in every file of an input."""

    type: pa.DataType | None  # None if no value has shown one
    spelling: Spelling | None

    def keys(self, values: pa.Array, name: str) -> pa.Array:
        """With a null for each that is missing."""
        keys = typed_keys(values, name)
        if keys.type == STRING:
            check_lengths(keys, name)
            keys = self._respelt(keys, name)
        if self.type is None or keys.type == self.type:
            return keys
        try:
            return keys.cast(self.type)
        except pa.ArrowInvalid:
            odd = next((key for key in keys.drop_null().to_pylist() if not _is_small_integer(key)), "")
            raise FieldError(
                name, odd, "and the keys before it are signed 64-bit integers. Store all of them as strings."
            ) from None

    def _respelt(self, texts: pa.Array, name: str) -> pa.Array:
        if self.spelling in ("names", None):
            return nulled(texts, is_among(texts, ["", _DATABASE_NULL]))
        if not pc.ascii_is_decimal(texts).false_count:
            return texts
        texts = _without_missing(texts)
        if self.spelling == "times":
            return printed_times(texts, name)
        return _as_integers(texts, name) if self.spelling == "numbers" else texts


def typed_keys(values: pa.Array, name: str) -> pa.Array:
    """As integers or strings, by their own type. Integers that are too large for that become strings."""
    if pa.types.is_dictionary(values.type) and scalar_key_type(values.type) != STRING:
        values = values.dictionary_decode()
    if pa.types.is_floating(values.type):
        return _whole_floats(values, name)
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        return printed_times(values, name)
    if (key_type := id_key_type(values.type)) is None:
        raise FieldError(name, values.drop_null()[0].as_py(), "which cannot be a key. Use strings or integers.")
    if key_type != INTEGER:
        return as_keys(values, key_type, name)
    try:
        return values.cast(INTEGER)
    except pa.ArrowInvalid:
        return values.cast(STRING)


def spelling_of(samples: Iterable[pa.Array]) -> Spelling | None:
    """What the samples of one column, which have been through `typed_keys`, mostly hold. None if they are empty."""
    texts = pa.chunked_array([keys[:_SAMPLE_VALUES].unique().cast(STRING) for keys in samples], STRING).unique()
    present = _without_missing(texts).drop_null()
    for spelling, pattern in _PATTERNS.items():
        if pc.match_substring_regex(present, pattern).true_count > _MOST_OF_THE_VALUES * len(present):
            return spelling
    return "names" if len(present) else None


def as_text_keys(values: pa.Array, name: str, spelling: Spelling | None = None) -> pa.Array:
    """For a whole column of a table beside the input, whose keys are compared as text."""
    keys = typed_keys(values, name)
    spelling = spelling or spelling_of([keys])
    return KeyRule(STRING, "names" if spelling == "times" else spelling or "numbers").keys(keys, name)


def check_lengths(texts: pa.Array, name: str) -> None:
    if texts.nbytes > MOST_FIELD_BYTES and (long := pc.greater(pc.binary_length(texts), MOST_FIELD_BYTES)).true_count:
        raise FieldError(
            name,
            texts[pc.index(long, True).as_py()].as_py(),
            f"which is longer than the limit of {MOST_FIELD_BYTES >> 20} MiB for a key. Take that row out.",
        )


def _without_missing(texts: pa.Array) -> pa.Array:
    return nulled(texts, is_among(pc.ascii_lower(texts), MISSING_WORDS))


def _as_integers(texts: pa.Array, name: str) -> pa.Array:
    """One missing id makes pandas and R write all the others as floats."""
    encoded = texts.dictionary_encode()
    distinct = encoded.dictionary
    is_float = pc.match_substring_regex(distinct, _FLOAT)
    if is_float.true_count:
        printed = distinct.filter(is_float)
        numbers = printed.cast(pa.float64()).to_numpy()
        # Only a spreadsheet writes E+, and it has then rounded the number to what its cell showed.
        is_rounded = _is_inexact(numbers) | pc.match_substring(printed, "E+").to_numpy(zero_copy_only=False)
        if is_rounded.any():
            raise FieldError(
                name,
                printed[int(is_rounded.argmax())].as_py(),
                "an id that has lost its last digits. Save the file again, with that column as text or as integers.",
            )
        distinct = pc.replace_with_mask(distinct, is_float, pa.array(numbers.astype(np.int64)).cast(STRING))
    return pc.replace_substring_regex(distinct, _WITH_ZEROS, r"\1").take(encoded.indices)


def _whole_floats(values: pa.Array, name: str) -> pa.Array:
    numbers = values.to_numpy(zero_copy_only=False)
    if (is_inexact := _is_inexact(numbers)).any():
        raise FieldError(
            name,
            numbers[is_inexact][0].item(),
            "which is no exact integer. Store ids as integers or strings. "
            "pandas needs the type Int64 for large integers with gaps.",
        )
    return pa.array(numbers.astype(np.float64), from_pandas=True).cast(INTEGER)


def _is_inexact(numbers: Array) -> Array:
    """The first float that two integers round to is inexact too."""
    return np.asarray((np.abs(numbers) >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1)) | (np.floor(numbers) < numbers))


def _is_small_integer(text: str) -> bool:
    return len(text) <= 20 and text.isascii() and text.removeprefix("-").isdigit() and -(2**63) <= int(text) < 2**63
