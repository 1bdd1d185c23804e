"""JSON Lines: an object a line."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from raysgns.data.columns import INTEGER, STRING, Rows
from raysgns.data.events.columns import EventColumns, columns_for
from raysgns.data.tables.text import LineSource, lines_of
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.files.text_file import HEAD_BYTES
from raysgns.options.config import Config
from raysgns.options.reading import ColumnChoice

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


class JsonLinesSource(LineSource):
    options = LineSource.options | ColumnChoice.names()

    def __init__(self, file: File, config: Config) -> None:
        super().__init__(file, config)
        types: dict[str, pa.DataType] = {}
        count = 0
        for count, record in enumerate(self._records(), 1):
            for name, value in record.items():
                if value is not None and types.get(name, pa.null()) in _UNTYPED:
                    types[name] = _type_of(value)
                types.setdefault(name, pa.null())
            if count % _RECORDS_TO_NAME_COLUMNS == 0:
                self.use(columns_for(pa.schema(types), config, self.name))
                if not any(types[name] in _UNTYPED for name in self.columns.names):
                    break
        if count:
            self.use(columns_for(pa.schema(types), config, self.name))
            self._schema = pa.schema({name: types[name] for name in self.columns.names})
        self.check_first_rows(config)

    def parse(self, blocks: Iterable[str]) -> Iterator[Rows]:
        for block in blocks:
            if len(lines := lines_of(block)):
                (batch,) = self._table(lines).combine_chunks().to_batches()
                yield self.columns.rows(batch.column, self.name)

    def _table(self, lines: pa.Array) -> pa.Table:
        schemas = [self._schema]
        time = self.columns.time if isinstance(self.columns, EventColumns) else None
        if time and self._schema.field(time).type == INTEGER:  # a time of 17.0 may be written as 17
            schemas.append(self._schema.set(self._schema.get_field_index(time), pa.field(time, pa.float64())))
        for schema in schemas:
            with suppress(pa.ArrowInvalid):
                return self._read(lines, schema)
        # Arrow refuses a long line, and NaN or half a character in any field. Nor does it say where.
        return pa.Table.from_pylist(list(map(self._wanted_fields, lines.to_pylist())), self._schema)

    def _records(self) -> Iterator[dict[str, Any]]:
        for block in self.text.blocks(HEAD_BYTES):
            yield from map(self._record, lines_of(block).to_pylist())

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
        for field in self._schema:
            if (value := record.get(field.name)) is not None and (fault := _fault(value, field.type)):
                raise InputError(f"{self.text.place_of(line.__eq__)} is not a valid record: {field.name!r} {fault}")
        return record

    def _read(self, lines: pa.Array, schema: pa.Schema) -> pa.Table:
        if pc.match_substring_regex(lines, r"^\s*\{").false_count:  # an older Arrow takes `null` for a record
            raise pa.ArrowInvalid("it is not an object")
        whole = pa.LargeListArray.from_arrays([0, len(lines)], lines)
        content = pc.binary_join(whole, pa.scalar("\n", STRING))[0].as_buffer()
        table = pyarrow.json.read_json(
            pa.BufferReader(content),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
        if len(table) != len(lines):
            raise pa.ArrowInvalid("it is not exactly one object")
        return table

    def _malformed(self, line: str, reason: str) -> InputError:
        remedy = "Each line must be one whole JSON object."
        if line.lstrip().startswith("["):
            remedy = "This is a JSON array. Write an object a line instead, as `jq -c '.[]'` does."
        return InputError(f"{self.text.place_of(line.__eq__)} is not a valid record: {reason.rstrip('. ')}. {remedy}")
