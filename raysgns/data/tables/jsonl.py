"""JSON Lines: an object a line.

Arrow reads the rows. Python's parser gives the types, and takes over a block that Arrow refuses. DuckDB's reader
turns a list or a number in a column of text into text without a word, and refuses half a character in an unused field.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from raysgns.data.columns import INTEGER, STRING
from raysgns.data.tables.lines import LineTable, lines_of
from raysgns.data.tables.table import Choose, Selection
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.files.text_file import HEAD_BYTES
from raysgns.options.reading import Reading

_RECORDS_TO_NAME_COLUMNS = 100
_SCALAR_TYPES = {str: STRING, int: INTEGER, float: pa.float64(), bool: pa.bool_(), dict: pa.struct([])}
_UNTYPED = (pa.null(), pa.list_(pa.null()))


def _type_of(value: Any) -> pa.DataType:
    """JSON's own type. Arrow's inference would take "2024-01-01" for a time."""
    if isinstance(value, list):
        return pa.list_(_type_of(next((item for item in value if item is not None), None)))
    return _SCALAR_TYPES.get(type(value), pa.null())


def _fault(value: Any, kind: pa.DataType) -> str | None:
    """What keeps a value out of a column of this type. Arrow would take a text for a list of letters."""
    if isinstance(value, list) == pa.types.is_list(kind):
        try:
            pa.scalar(value, kind)
        except UnicodeError:
            return r"holds half a character, such as \ud83d. Remove that, or the line."
        except OverflowError:
            return "holds an integer of more than 64 bits. Write the field's integers as strings."
        except (pa.ArrowException, TypeError):
            pass
        else:
            if _type_of(value) in (kind, *_UNTYPED) or (kind == pa.float64() and type(value) is int):
                return None
    return f"is {json.dumps(value):.40}. A field must keep the type of its first value, with null for NaN."


def _learn_types(types: dict[str, pa.DataType], record: dict[str, Any]) -> None:
    """A field has the type of its first value."""
    for name, value in record.items():
        if value is not None and types.get(name, pa.null()) in _UNTYPED:
            types[name] = _type_of(value)
        types.setdefault(name, pa.null())


class Reader(LineTable):
    extensions = (".jsonl", ".ndjson", ".json")

    def __init__(self, file: File, reading: Reading, choose: Choose | None = None) -> None:
        super().__init__(file, reading, choose)
        types = self._first_types(choose) if choose else self._all_types()
        self.schema = pa.schema(types or {})
        selection = choose(self.schema) if choose and types is not None else Selection(self.schema.names)
        self._wanted = pa.schema([self.schema.field(name) for name in selection.names])
        self._measure = selection.measure

    def parse(self, blocks: Iterable[str]) -> Iterator[pa.RecordBatch]:
        for block in blocks:
            if len(lines := lines_of(block)):
                yield from self._table(lines).combine_chunks().to_batches()

    def _first_types(self, choose: Choose) -> dict[str, pa.DataType] | None:
        """Reads until each column that is wanted has shown its type. None for a file with no record."""
        types: dict[str, pa.DataType] = {}
        count = 0
        lines = (line for block in self.text.blocks(HEAD_BYTES) for line in lines_of(block).to_pylist())
        for count, line in enumerate(lines, 1):
            _learn_types(types, self._record(line))
            is_time_to_ask = count % _RECORDS_TO_NAME_COLUMNS == 0
            if is_time_to_ask and not any(types[name] in _UNTYPED for name in choose(pa.schema(types)).names):
                break
        return types if count else None

    def _all_types(self) -> dict[str, pa.DataType]:
        """Any line may bring a new field. Python parses only the blocks in which Arrow meets something new."""
        types: dict[str, pa.DataType] = {}
        for lines in filter(len, map(lines_of, self.text.blocks())):
            try:
                self._read(lines, pa.schema(types), other_fields="error")
            except pa.ArrowInvalid:
                for record in map(self._record, lines.to_pylist()):
                    _learn_types(types, record)
                    for name, value in record.items():
                        if type(value) is float and types[name] == INTEGER:
                            types[name] = pa.float64()
        return types

    def _table(self, lines: pa.Array) -> pa.Table:
        schemas = [self._wanted]
        if self._measure and self._wanted.field(self._measure).type == INTEGER:  # 17.0 may be written as 17
            place = self._wanted.get_field_index(self._measure)
            schemas.append(self._wanted.set(place, pa.field(self._measure, pa.float64())))
        for schema in schemas:
            with suppress(pa.ArrowInvalid):
                return self._read(lines, schema)
        # Arrow refuses a long line, and NaN or half a character in any field. Nor does it say where.
        return pa.Table.from_pylist(list(map(self._wanted_fields, lines.to_pylist())), self._wanted)

    def _record(self, line: str) -> dict[str, Any]:
        try:
            record = json.loads(line, strict=False)
        except (ValueError, RecursionError) as error:
            raise self._malformed(line, getattr(error, "msg", str(error))) from None
        if not isinstance(record, dict):
            raise self._malformed(line, "it is not an object")
        return record

    def _wanted_fields(self, line: str) -> dict[str, Any]:
        record = self._record(line)
        for field in self._wanted:
            if (value := record.get(field.name)) is not None and (fault := _fault(value, field.type)):
                raise InputError(f"{self.text.place_of(line.__eq__)} is not a valid record: {field.name!r} {fault}")
        return record

    def _read(self, lines: pa.Array, schema: pa.Schema, other_fields: str = "ignore") -> pa.Table:
        if pc.match_substring_regex(lines, r"^\s*\{").false_count:  # an older Arrow takes `null` for a record
            raise pa.ArrowInvalid("it is not an object")
        whole = pa.LargeListArray.from_arrays([0, len(lines)], lines)
        content = pc.binary_join(whole, pa.scalar("\n", STRING))[0].as_buffer()
        table = pyarrow.json.read_json(
            pa.BufferReader(content),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior=other_fields),
        )
        if len(table) != len(lines):
            raise pa.ArrowInvalid("it is not exactly one object")
        return table

    def _malformed(self, line: str, reason: str) -> InputError:
        remedy = "Each line must be one whole JSON object."
        if line.lstrip().startswith("["):
            remedy = "This is a JSON array. Write an object a line instead, as `jq -c '.[]'` does."
        return InputError(f"{self.text.place_of(line.__eq__)} is not a valid record: {reason.rstrip('. ')}. {remedy}")
