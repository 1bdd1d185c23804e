"""Cells that hold several keys or values, with `list_separator` between them."""

import csv

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.data.columns import STRING, as_keys, relisted, scalar_key_type


def split_cells(cells: pa.Array, separator: str | None, name: str) -> pa.Array:
    """Lists, without the spaces around each value and without empty values. Cells that are no text stay as they are."""
    if separator is None or scalar_key_type(cells.type) != STRING:
        return cells
    texts = as_keys(cells, STRING, name)
    if len(separator) == 1 and pc.match_substring(texts, '"').true_count:
        lists = _split_with_quotes(texts, separator)
    else:
        lists = pc.split_pattern(texts, separator)
    lists = relisted(lists, pc.utf8_trim_whitespace(lists.flatten()))
    is_kept = pc.not_equal(lists.values, "").to_numpy(zero_copy_only=False)
    offsets = np.append(0, np.cumsum(is_kept))[np.asarray(lists.offsets)]
    return pa.LargeListArray.from_arrays(offsets, lists.values.filter(is_kept), mask=texts.is_null())


def _split_with_quotes(texts: pa.Array, separator: str) -> pa.Array:
    """A spreadsheet puts quotes around a value that holds the separator. Only the cells with a quote are parsed."""
    has_quote = pc.match_substring(texts, '"').fill_null(False).to_numpy(zero_copy_only=False)
    plain = pc.split_pattern(texts.filter(~has_quote), separator)
    parsed = pa.array([_values(text, separator) for text in texts.filter(has_quote).to_pylist()], plain.type)
    return pa.concat_arrays([plain, parsed]).take(np.argsort(np.argsort(has_quote, kind="stable")))


def _values(text: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([text], delimiter=separator, skipinitialspace=separator != " ", strict=True))
    except (csv.Error, ValueError):  # the quote is part of a value
        return text.split(separator)
