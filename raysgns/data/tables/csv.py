"""CSV with a header, or with the option `columns` in its place. Every field is text.

Arrow cuts the fields, but it lets a stray quote swallow the rows after it, so the records are first checked against a
grammar. DuckDB's strict reader catches such a quote, but it drops the backslash of an escaped "C:\\dir" and an
empty last field beyond the header's, and it refuses mixed line endings and a line of spaces.
"""

import re
from collections.abc import Iterable, Iterator
from functools import partial, reduce
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from raysgns.data.columns import STRING, plain_name, shown
from raysgns.data.tables.lines import LineTable, is_blank
from raysgns.data.tables.table import Projection
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.files.text_file import HEAD_BYTES, MOST_ROW_BYTES
from raysgns.options.reading import Reading

# The repeats are possessive, or Python would keep a way back for each quote and field of a huge line.
_OPEN_QUOTE = '"[^"]*+(?:""[^"]*+)*+'
ESCAPING_ADVICE = 'If quotes inside a field are written as \\", as by Spark, set escape_character to a backslash.'
_IF_LISTS = " If each line is a list of keys, set input_format to text and list_separator to what parts them."
_LONGEST_HEADER = 1 << 20
# Arrow cuts at one byte, so this control character, the unit separator, takes the place of any longer delimiter.
_STAND_IN = "\x1f"
# A spreadsheet may be told the delimiter in a line above the header.
_HINT = re.compile(r'"?sep=(.)"?\n')
_DATABASE_NULL = "\\N"


class Reader(LineTable):
    extensions: ClassVar[tuple[str, ...]] = (".csv",)
    options = LineTable.options | {"delimiter", "escape_character", "columns"}
    has_header = True
    has_a_row_a_line = False
    default_delimiter = ","
    quoting_advice = "A field that holds the separator or a line break must be in quotes."

    def __init__(self, file: File, reading: Reading) -> None:
        super().__init__(file, reading)
        head = next((block for block in self.text.blocks(HEAD_BYTES) if not block.isspace()), "")
        hint = _HINT.match(head)
        self._hint = hint[0] if hint else ""
        self._written = reading.delimiter or (hint[1] if hint else self.default_delimiter)
        self._delimiter = self._written if len(self._written.encode()) == 1 else _STAND_IN
        self._escape = reading.escape_character
        if self._escape == self._delimiter:
            raise InputError(f"The separator of {self.name} is {self._escape!r}. Set another escape_character.")
        self._open_quote = _OPEN_QUOTE
        if self._escape:
            escape = re.escape(self._escape)
            self._open_quote = rf'"[^"{escape}]*+(?:(?:""|{escape}[\s\S])[^"{escape}]*+)*+'
        self._has_quoting = True  # in the header, always
        self._given = reading.columns
        self._has_events = bool(reading.group_by)
        self._lacks_first_name = not self._given and _has_row_names(head, self._written)
        self._names = self._header()
        self.has_header = self._given is None or self._is_header(self._names)
        if self._names and not self.has_header:
            self._names = list(self._given or ())
        self._has_quoting = self._may_quote_separators()
        self.schema = pa.schema((name, STRING) for name in self._names)
        if not self._names:
            self.row_count = 0

    def select(self, projection: Projection | None) -> None:
        if projection is None:
            self._projection = Projection.of((name.strip() for name in self._names), are_keys=True)
            self._places = list(range(len(self._names)))
        else:
            self._projection = projection
            self._places = [self._names.index(name) for name, *_ in projection.paths]

    def explained(self, error: InputError) -> InputError:
        """A column that is missing is often there, under a title or between other separators."""
        if len(self._names) == 1 and (other := re.search("::|[,;|\t]", self._names[0])):
            return InputError(
                f"The header of {self.name}, {shown(self._names[0])}, has no {self._written!r} in it. "
                f"If its separator is {other[0]!r}, set delimiter to that. A header can have no title above it, "
                "and a file with none needs the option columns."
            )
        return InputError(f"{error} {self._layout()}{'' if self._has_events else _IF_LISTS}")

    def parse(self, blocks: Iterable[str]) -> Iterator[pa.RecordBatch]:
        if not self._names:
            return
        is_before_header = self.has_header
        for records in self._whole_records(self._prepared(blocks)):
            fields = [self._unquoted(column.combine_chunks()) for column in self._read(records, self._names).columns]
            filled = pc.invert(reduce(pc.and_, map(is_blank, fields)))
            fields = [field.filter(filled) for field in fields]
            if is_before_header and len(fields[0]):
                fields = [field[1:] for field in fields]
                is_before_header = False
            self._check_no_header_among(fields)
            wanted = [fields[place] for place in self._places]
            if self._written != self._delimiter:
                wanted = [pc.replace_substring(field, self._delimiter, self._written) for field in wanted]
            if self._projection.are_keys:
                wanted = [pc.ascii_trim_whitespace(field) for field in wanted]
            yield pa.record_batch(wanted, [path[0] for path in self._projection.paths])

    def _prepared(self, blocks: Iterable[str]) -> Iterator[str]:
        for number, block in enumerate(blocks):
            text = block
            if self._hint and not number:
                text = "\n" + block.removeprefix(self._hint)
            elif self._lacks_first_name and not number:
                text = self._written + block
            yield text if self._written == self._delimiter else text.replace(self._written, self._delimiter)

    def _is_header(self, fields: list[str]) -> bool:
        """An update inherits `columns`, and its file may have a header after all."""
        given = {plain_name(name) for name in self._given or () if name}
        return len(given & set(map(plain_name, fields))) >= min(2, len(given))

    def _layout(self) -> str:
        other = f"For another separator than {self._written!r}, set delimiter."
        if self._given:
            return f"The option columns must have a name or a gap for each field. {other}"
        return f"The first line must be the header, with no title above it, or else set columns to the names. {other}"

    def _may_quote_separators(self) -> bool:
        return True

    def _unquoted(self, field: pa.Array) -> pa.Array:
        return field

    def _blank_pattern(self) -> str:
        """Spreadsheets save an empty row as its separators, and some quote each empty field."""
        return rf'(?:[^\S\n]|{re.escape(self._delimiter)}|"")*+\n'

    def _field_pattern(self) -> str:
        delimiter = re.escape(self._delimiter)
        plain = rf"[^{delimiter}\n]*"
        spaces = "" if self._delimiter == " " else " *"
        return f'(?:{self._open_quote}"|(?!{spaces}"){plain})' if self._has_quoting else plain

    def _record_pattern(self, repeats: str) -> str:
        return rf"(?:{self._field_pattern()}{re.escape(self._delimiter)}){repeats}{self._field_pattern()}\n"

    def _header(self) -> list[str]:
        """The names in the first line that is not blank. A file with no such line has none."""
        blank = re.compile(f"(?:{self._blank_pattern()})*")
        for block in self._prepared(self.text.blocks(HEAD_BYTES)):
            if rest := block[_reach(blank, block) :]:
                if self._given:  # this is a row, which may be long, or have quotes that a header could not
                    return [field.strip('"') for field in rest[:HEAD_BYTES].partition("\n")[0].split(self._delimiter)]
                if rest.index("\n") > _LONGEST_HEADER:
                    raise InputError(f"The header of {self.name} is longer than 1 MiB. {self._layout()}")
                if not (record := re.match(self._record_pattern("*"), rest)):
                    raise InputError(f"The header of {self.name} has a stray quote. {self._layout()}")
                return list(self._read(record[0]).column_names)
        return []

    def _whole_records(self, blocks: Iterable[str]) -> Iterator[str]:
        """The blocks, cut again so that no quoted field is divided, and checked."""
        record = self._record_pattern(f"{{{len(self._names) - 1}}}")
        records = re.compile(f"(?:{record}|{self._blank_pattern()})*+")
        unfinished = re.compile(rf"(?:{self._field_pattern()}{re.escape(self._delimiter)})*+{self._open_quote}")
        rest = ""
        line = 1
        for block in blocks:
            is_still_quoted = rest and re.fullmatch(self._open_quote, f'"{block}')
            rest += block
            if not is_still_quoted:
                end = len(rest) if self._is_plain(rest) else _reach(records, rest)
                whole = rest[:end]
                rest = rest[end:]
                line += whole.count("\n")
                if rest and not (self._has_quoting and unfinished.fullmatch(rest)):
                    raise self._malformed(rest, line)
                if whole:
                    yield whole
            if len(rest) > MOST_ROW_BYTES:  # an unclosed quote must not pull a whole file into memory
                raise InputError(
                    f"{self.name}, line {line} has a quote that is not closed within the limit of "
                    f"{MOST_ROW_BYTES >> 20} MiB for a row. Close it, or cut the row into shorter ones."
                )
        if rest:
            raise self._malformed(rest, line)

    def _is_plain(self, records: str) -> bool:
        """Whether they have no quote, and each the right number of fields. This is far quicker than the grammar."""
        if '"' in records:
            return False
        marks = f"{self._delimiter * (len(self._names) - 1)}\n".encode()
        found = records.encode().translate(None, bytes(set(range(256)) - set(marks) - {ord(self._delimiter)}))
        return found == marks * (len(found) // len(marks))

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
                null_values=["", _DATABASE_NULL] if self._has_quoting else ["", _DATABASE_NULL, '""'],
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
        escaping = "" if self._escape else f" {ESCAPING_ADVICE}"
        if record := re.match(self._record_pattern("*+"), rest):
            if '\\"' not in record[0]:
                escaping = ""
            unquoted = re.sub(f'{self._open_quote}"', "", record[0]) if self._has_quoting else record[0]
            width = unquoted.count(self._delimiter) + 1
            expected = "the header has" if self.has_header else "columns names"
            return InputError(
                f"{self.name}, line {line} has {width} field(s), but {expected} {len(self._names)}: "
                f"{shown(record[0][:100].replace(self._delimiter, self._written).rstrip())}. "
                f"{self.quoting_advice}{escaping} {self._layout()}{'' if self._has_events else _IF_LISTS}"
            )
        return InputError(
            f"{self.name}, line {line} has a stray or unclosed quote: {shown(rest[:100].splitlines()[0])}. "
            f"A quoted field must start and end at a separator, with each quote inside it doubled.{escaping} "
            "For a document a line, set input_format to text."
        )


def _has_row_names(head: str, delimiter: str) -> bool:
    """R's write.table numbers the rows, in quotes, and leaves no place for that column in the header."""
    if not re.match(rf'"[^\n]*"\n"\d+"{re.escape(delimiter)}', head):
        return False
    header, *rows = (re.sub('"[^"]*"', "", line) for line in head[:HEAD_BYTES].split("\n", 3)[:3])
    return bool(rows) and all(row.count(delimiter) == header.count(delimiter) + 1 for row in rows if row)


def _reach(pattern: re.Pattern[str], text: str) -> int:
    match = pattern.match(text)
    return match.end() if match else 0
