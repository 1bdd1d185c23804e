"""CSV and TSV with a header. Every field is text."""

import logging
import re
from collections.abc import Iterable, Iterator
from functools import partial, reduce

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from raysgns.data.columns import DEFAULT_COLUMN, STRING, Columns, Rows
from raysgns.data.events.columns import columns_for
from raysgns.data.tables.text import LineSource, is_blank
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.files.text_file import HEAD_BYTES
from raysgns.options.config import Config
from raysgns.options.reading import ColumnChoice

log = logging.getLogger("raysgns")

_OPEN_QUOTE = '"[^"]*(?:""[^"]*)*'
_QUOTED = _OPEN_QUOTE + '"'
# Past this many characters, a quote is taken to be unclosed, so that it cannot pull a whole file into memory.
_LONGEST_QUOTE = 1 << 27
# Quoted as Spark does it, and in no other way.
_BACKSLASHED = r'^"([^"\\]|\\[^"])*\\"([^"\\]|\\.)*"$'
_ESCAPING = 'If quotes inside a field are written as \\", as by Spark, set escape_character to a backslash.'
_LAYOUT = "The first line must be the header, with no title above it. For another separator than {!r}, set delimiter."


class CsvSource(LineSource):
    """Arrow's reader lets a stray quote swallow the rows after it, so records are first checked against a grammar."""

    options = LineSource.options | ColumnChoice.names() | {"delimiter", "escape_character"}
    has_a_row_a_line = False
    default_delimiter = ","

    def __init__(self, file: File, config: Config) -> None:
        super().__init__(file, config)
        self._delimiter = config.delimiter or self.default_delimiter
        self._escape, self._open_quote = config.escape_character, _OPEN_QUOTE
        if self._escape == self._delimiter:
            raise InputError(f"The separator of {self.name} is {self._escape!r}. Set another escape_character.")
        if self._escape:
            escape = re.escape(self._escape)
            self._open_quote = rf'"[^"{escape}]*(?:(?:""|{escape}[\s\S])[^"{escape}]*)*'
        self._names: list[str] = []
        self._has_quoting = True
        header = self._first_line()
        if header is None:
            self.row_count = 0
            return
        if not re.fullmatch(self._record_pattern("*"), header):
            raise InputError(f"The header of {self.name} has a stray quote. {_LAYOUT.format(self._delimiter)}")
        self._names = self._read(header).column_names
        self._has_quoting = self._may_quote_separators()
        self.use(self._choose(config))
        self.check_first_rows(config)

    def parse(self, blocks: Iterable[str]) -> Iterator[Rows]:
        for fields in self.fields(blocks):
            values = without_padding(fields) if self.columns.are_events else fields
            yield self.columns.rows(dict(zip(self._names, values, strict=True)).__getitem__, self.name)

    def fields(self, blocks: Iterable[str]) -> Iterator[list[pa.Array]]:
        """Every column of the rows in consecutive blocks of lines."""
        if self.column is None:
            return
        is_before_header = True
        for records in self._whole_records(blocks):
            fields = [self._unquoted(column.combine_chunks()) for column in self._read(records, self._names).columns]
            filled = pc.invert(reduce(pc.and_, map(is_blank, fields)))
            fields = [field.filter(filled) for field in fields]
            if is_before_header and len(fields[0]):
                fields, is_before_header = [field[1:] for field in fields], False
            self._check_no_header_among(fields)
            yield fields

    def _may_quote_separators(self) -> bool:
        return True

    def _unquoted(self, field: pa.Array) -> pa.Array:
        return field

    def _blank_pattern(self) -> str:
        """Spreadsheets save an empty row as its separators, and some quote each empty field."""
        return rf'(?:[^\S\n]|{re.escape(self._delimiter)}|"")*\n'

    def _field_pattern(self) -> str:
        delimiter = re.escape(self._delimiter)
        plain = rf"[^{delimiter}\n]*"
        spaces = "" if self._delimiter == " " else " *"
        return f'(?:{self._open_quote}"|(?!{spaces}"){plain})' if self._has_quoting else plain

    def _record_pattern(self, repeats: str) -> str:
        return rf"(?:{self._field_pattern()}{re.escape(self._delimiter)}){repeats}{self._field_pattern()}\n"

    def _first_line(self) -> str | None:
        blank = re.compile(f"(?:{self._blank_pattern()})*")
        for block in self.text.blocks(HEAD_BYTES):
            if rest := block[_reach(blank, block) :]:
                record = re.match(self._record_pattern("*"), rest)
                return record[0] if record else rest[: rest.index("\n") + 1]
        return None

    def _choose(self, config: Config) -> Columns:
        """A column must be asked for by name, unless something else shows that the first line is a header."""
        is_one_word = len(self._names) == 1 and self._names[0].isidentifier()
        if config.column is None and config.id_column is None and not is_one_word and not config.group_by:
            config = config.replacing(column=DEFAULT_COLUMN)
        try:
            columns = columns_for(pa.schema((name, STRING) for name in self._names if name), config, self.name)
        except InputError as error:
            if len(self._names) == 1 and (other := re.search("[,;|\t]", self._names[0])):
                raise InputError(
                    f"The header of {self.name}, {self._names[0][:80]!r}, has no {self._delimiter!r} in it. "
                    f"If its separator is {other[0]!r}, set delimiter to that. A header can have no title above it."
                ) from None
            raise InputError(f"{error} {_LAYOUT.format(self._delimiter)}") from None
        if config.column is None and not config.group_by and columns.column.strip().casefold() != DEFAULT_COLUMN:
            log.warning("Taking %r as the name of the text in %s. Set column to confirm it.", columns.column, self.name)
        return columns

    def _whole_records(self, blocks: Iterable[str]) -> Iterator[str]:
        """The blocks, cut again so that no quoted field is divided, and checked."""
        record = self._record_pattern(f"{{{len(self._names) - 1}}}")
        records = re.compile(f"(?:{record}|{self._blank_pattern()})*")
        unfinished = re.compile(rf"(?:{self._field_pattern()}{re.escape(self._delimiter)})*{self._open_quote}")
        rest, line = "", 1
        for block in blocks:
            is_still_quoted = rest and '"' not in block
            rest += block
            if not is_still_quoted:
                end = _reach(records, rest)
                whole, rest = rest[:end], rest[end:]
                line += whole.count("\n")
                if rest and not (self._has_quoting and unfinished.fullmatch(rest)):
                    raise self._malformed(rest, line)
                if whole:
                    yield whole
            if len(rest) > _LONGEST_QUOTE:
                break
        if rest:
            raise self._malformed(rest, line)

    def _read(self, records: str, names: list[str] | None = None) -> pa.Table:
        # Arrow reads ahead on a thread, which would abort the process by letting go of Python's memory at exit.
        content = pa.scalar(self._with_doubled_quotes(records), STRING).as_buffer()
        numbers = [str(number) for number in range(len(names or ()))]
        return pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=numbers),
            pyarrow.csv.ParseOptions(
                delimiter=self._delimiter,
                quote_char=self._has_quoting and '"',
                newlines_in_values=True,
                invalid_row_handler=lambda _: "skip",  # the grammar lets only blank lines have another width
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(numbers, STRING),
                null_values=[""] if self._has_quoting else ["", '""'],
                strings_can_be_null=True,
            ),
        )

    def _with_doubled_quotes(self, records: str) -> str:
        r"""Arrow's own escape_char would also act outside quotes, where Spark writes C:\dir as it is."""
        if not self._escape or self._escape not in records:
            return records
        escape = re.escape(self._escape)
        parts = re.split(rf'((?<![^\n{re.escape(self._delimiter)}]){self._open_quote}")', records)
        parts[1::2] = map(partial(re.compile(f'{escape}(?:({escape})|("))').sub, r"\1\2\2"), parts[1::2])
        return "".join(parts)

    def _check_no_header_among(self, fields: list[pa.Array]) -> None:
        matches = [pc.equal(field, name) for field, name in zip(fields, self._names, strict=True) if name]
        if len(matches) > 1 and reduce(pc.and_, matches).true_count:
            raise InputError(f"{self.name} repeats its header among the rows. Remove all but the first.")

    def _malformed(self, rest: str, line: int) -> InputError:
        escaping = f" {_ESCAPING}" * (self._escape is None)
        if record := re.match(self._record_pattern("*"), rest):
            escaping *= '\\"' in record[0]
            width = self._read(record[0]).num_columns
            return InputError(
                f"{self.name}, line {line} has {width} field(s), but the header has {len(self._names)}. "
                f"{self._quoting_advice()}{escaping} {_LAYOUT.format(self._delimiter)}"
            )
        return InputError(
            f"{self.name}, line {line} has a stray or unclosed quote. A quoted field must start and end at a "
            f"separator, with each quote inside it doubled.{escaping} For a document a line, set input_format to text."
        )

    def _quoting_advice(self) -> str:
        return "A field that holds the separator or a line break must be in quotes."


class TsvSource(CsvSource):
    """Some writers of TSV quote fields and others do not, so a quote never hides a tab or a line break."""

    default_delimiter = "\t"

    def _may_quote_separators(self) -> bool:
        # With one column, no count of fields would reveal a quoted line break.
        return len(self._names) == 1 or self._escape is not None

    def _unquoted(self, field: pa.Array) -> pa.Array:
        if self._has_quoting or not pc.starts_with(field, '"').true_count:
            return field
        quoted = pc.match_substring_regex(field, f"^{_QUOTED}$")
        if pc.and_not(pc.match_substring_regex(field, _BACKSLASHED), quoted).true_count:
            raise InputError(f"{self.name} has a quoted field with stray quotes inside it. {_ESCAPING}")
        return pc.if_else(quoted, pc.replace_substring(pc.utf8_slice_codeunits(field, 1, -1), '""', '"'), field)

    def _quoting_advice(self) -> str:
        return "If quoted fields hold tabs or line breaks, set input_format to csv and delimiter to tab."


def without_padding(fields: list[pa.Array]) -> list[pa.Array]:
    """For fields that are each one key, and that no tokenizer will rid of the space after a comma."""
    return [pc.ascii_trim_whitespace(field) for field in fields]


def _reach(pattern: re.Pattern[str], text: str) -> int:
    match = pattern.match(text)
    return match.end() if match else 0
