"""From paths or data to sources."""

import itertools
import json
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor

import numpy as np

from raysgns.data.columns import DEFAULT_COLUMN
from raysgns.data.fields.agreeing import InputTable, choose_for_all
from raysgns.data.fields.choosing import Columns
from raysgns.data.fields.layout import Layout
from raysgns.data.fields.paths import Fields
from raysgns.data.fields.settling import Witness, needs_sample, settle
from raysgns.data.file_source import FileSource
from raysgns.data.source import Source
from raysgns.data.tables.formats import format_of, readers
from raysgns.data.tables.table import Table, placing_errors
from raysgns.data.tables.text import NumberedLines
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.files.listing import list_files
from raysgns.files.location import PathLike
from raysgns.options.config import Config
from raysgns.options.reading import Reading

# The first rows of so many files, from all over the input, settle its columns.
_SAMPLED_FILES = 16


def open_sources(files: Sequence[File], config: Config, groups: Sequence[int] | None = None) -> list[Source]:
    """Checks the files of an input, before any training, settles their columns, and returns a source for each.

    `groups` says under which folder or glob each was found, if there are several.
    """
    groups = groups or [0] * len(files)
    with ThreadPoolExecutor(16) as pool:  # an object store's latency would add up
        formats = list(pool.map(lambda file: format_of(file, config), files))
        for _, together in itertools.groupby(zip(groups, files, formats, strict=True), lambda entry: entry[0]):
            _check_alike([(file, kind) for _, file, kind in together])
        tables = list(pool.map(lambda file, kind: _reader(kind, config)(file, config), files, formats))
        with placing_errors(tables):
            layouts = _layouts(tables, groups, config, pool)
        return list(pool.map(lambda table: FileSource(table, layouts.get(table), config), tables))


def _reader(format: str, config: Config) -> type[Table]:
    return (
        NumberedLines if format == "text" and config.has_documents and config.count_blank_lines else readers()[format]
    )


def _layouts(tables: Sequence[Table], groups: Sequence[int], config: Config, pool: Executor) -> dict[Table, Layout]:
    """For the tables that name any column."""
    for table in tables:
        if not table.has_columns:
            _check_asks_for_no_column(config, table.name)
        elif table.row_count == 0 and not table.schema.names:
            table.select(None)
    named = [pair for pair in zip(tables, groups, strict=True) if _names_columns(pair[0])]
    inputs = list(pool.map(lambda pair: InputTable(pair[0], pair[1], config), named))
    chosen, settled = choose_for_all(inputs, config)
    found = {one.table: (one.fields, columns) for one, columns in zip(inputs, chosen, strict=True)}
    for table in tables:
        if not table.has_columns:
            found[table] = Fields(table.schema, table.name), Columns(DEFAULT_COLUMN, table.id_column)
    worth = [table for table, used in found.items() if table.row_count != 0 and needs_sample(*used, config)]
    drawn = (
        [worth[place] for place in np.unique(np.linspace(0, len(worth) - 1, _SAMPLED_FILES).astype(int))]
        if worth
        else []
    )
    samples = dict(zip(drawn, pool.map(lambda table: next(table.batches(), None), drawn), strict=True))
    witnesses = [Witness(*used, samples.get(table), table.oversized) for table, used in found.items()]
    rules = settle(witnesses, config.replacing(settled_columns=settled))
    return {table: Layout(*used, rules) for table, used in found.items()}


def _names_columns(table: Table) -> bool:
    return table.has_columns and bool(table.schema.names or table.row_count != 0)


def open_groups(groups: Sequence[Sequence[File]], config: Config) -> list[Source]:
    """The files of several folders or globs, as one input."""
    numbers = [number for number, files in enumerate(groups) for _ in files]
    return open_sources([file for files in groups for file in files], config, numbers)


def as_it_was_read(config: Config, options: str) -> Config:
    """With a file's stored reading options."""
    unset = {name: field.default for name, field in Reading.model_fields.items()}
    return config.replacing(**unset | json.loads(options))


def open_paths(paths: Sequence[PathLike], config: Config) -> list[Source]:
    """A source for each file of these files, folders and globs."""
    return open_groups(list_files(paths, config.storage_options, None).groups, config)


def _check_asks_for_no_column(config: Config, name: str) -> None:
    if config.input_format == "document" and config.id_columns:
        raise InputError(f"{name} is read as one document, whose id is its path. Leave id_column and group_by out.")
    as_table = "set input_format to jsonl, csv or tsv. A file with no header needs columns, and perhaps delimiter."
    if config.group_by:
        raise InputError(
            f"{name} is read as plain text, which has no columns for group_by. If each line is a sequence already, "
            f"set group_by to ''. Otherwise {as_table}"
        )
    if config.id_column is not None:
        raise InputError(
            f"{name} is read as plain text, which has no id_column. Leave that out to key rows by "
            f"position, or {as_table}"
        )


def _check_alike(formats: Sequence[tuple[File, str]]) -> None:
    """Anything can be read as text, so a README or a broken part would otherwise be trained on."""
    sizes: Counter[str] = Counter()
    for file, kind in formats:
        sizes[kind] += file.size
    if len(sizes) > 1:
        usual = max(sizes, key=lambda kind: (kind != "text", sizes[kind]))
        odd, kind = next((file, kind) for file, kind in formats if kind != usual)
        other = next(file for file, kind in formats if kind == usual)
        raise InputError(
            f"{odd.location} {f'would be read as {kind}' if odd.size else 'is empty'}, but "
            f"{other.location} is {usual}. Move it away, choose the files with a glob, "
            "or give each format as an input of its own."
        )
