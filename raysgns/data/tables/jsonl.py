"""JSON Lines: an object a line.

Arrow reads the rows. Python's parser gives the types, and takes over a block that Arrow refuses. DuckDB's reader
turns a list or a number in a column of text into text without a word, and refuses half a character in an unused field.
"""

import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from raysgns.data.columns import INTEGER, STRING, leaves_of, plain_name, shown
from raysgns.data.tables.lines import LineTable, lines_of
from raysgns.data.tables.table import Projection
from raysgns.data.tables.values import CONVERSION_ERRORS, as_array, pruned
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.files.text_file import HEAD_BYTES
from raysgns.options.reading import Reading

_RECORDS_TO_NAME_COLUMNS = 100
_DEEPEST = 16
_FLOAT = pa.float64()
_SCALAR_TYPES = {str: STRING, int: INTEGER, float: _FLOAT, bool: pa.bool_()}

# What the values of a field have shown so far: a type, a list of one shape, the shapes of a record's fields, or None.
Shape = Any


def _learnt(shape: Shape, value: Any, depth: int = 0) -> Shape:
    """A field has the type of its first value. That is JSON's own, where Arrow would take "2024-01-01" for a time."""
    if value is None or depth > _DEEPEST:
        return shape
    if isinstance(value, dict) and isinstance(shape, dict | None):
        known = shape or {}
        return known | {name: _learnt(known.get(name), member, depth + 1) for name, member in value.items()}
    if isinstance(value, list) and isinstance(shape, list | None):
        (inner,) = shape or [None]
        for member in value:
            if not isinstance(inner := _learnt(inner, member, depth + 1), dict | list | None):
                break
        return [inner]
    return _SCALAR_TYPES[type(value)] if shape is None else shape


def _type_of(shape: Shape) -> pa.DataType:
    if isinstance(shape, dict):
        return pa.struct((name.encode(errors="replace").decode(), _type_of(inner)) for name, inner in shape.items())
    if isinstance(shape, list):
        return pa.list_(_type_of(shape[0]))
    return pa.null() if shape is None else shape


def _is_typed(shape: Shape, dotted: str) -> bool:
    if isinstance(shape, list):
        return _is_typed(shape[0], dotted)
    if not (dotted and isinstance(shape, dict)):
        return shape is not None and not dotted
    names = {plain_name(name): inner for name, inner in shape.items()}
    return any(
        _is_typed(inner, dotted[len(name) + 1 :])
        for name, inner in names.items()
        if f"{dotted}.".startswith(f"{name}.")
    )


def _with_floats(shape: Shape) -> Shape:
    if isinstance(shape, dict):
        return {name: _with_floats(inner) for name, inner in shape.items()}
    if isinstance(shape, list):
        return [_with_floats(shape[0])]
    return _FLOAT if shape is not None and shape == INTEGER else shape


def _has_inexact_float(values: pa.Array) -> bool:
    return any(leaf.type == _FLOAT and (pc.max(pc.abs(leaf)).as_py() or 0) >= 2**53 for leaf in leaves_of(values))


def _fault(value: Any, shape: Shape, are_keys: bool) -> str | None:
    """What keeps a value out of a field of this shape. A number may be written as 17 or 17.0, and a key as "17" too."""
    if value is None or shape is None:
        return None
    if isinstance(value, dict) and isinstance(shape, dict):
        return next(filter(None, (_fault(value.get(name), inner, are_keys) for name, inner in shape.items())), None)
    if isinstance(value, list) and isinstance(shape, list):
        return next(filter(None, (_fault(member, shape[0], are_keys) for member in value)), None)
    if isinstance(value, str) and re.search("[\ud800-\udfff]", value):
        return r"holds half a character, such as \ud83d. Remove that, or the line."
    alike = (INTEGER, _FLOAT, STRING) if are_keys else (INTEGER, _FLOAT)
    kind = _SCALAR_TYPES.get(type(value))
    if kind is not None and isinstance(shape, pa.DataType) and (kind == shape or {kind, shape} <= set(alike)):
        return None
    return f"is {json.dumps(value):.40}. A field must keep the type of its first value, with null for NaN."


class Reader(LineTable):
    extensions = (".jsonl", ".ndjson", ".json")

    def __init__(self, file: File, reading: Reading) -> None:
        super().__init__(file, reading)
        self._shape: dict[str, Shape] = {}
        lines = (line for block in self.text.blocks(HEAD_BYTES) for line in lines_of(block).to_pylist())
        first = list(itertools.islice(lines, _RECORDS_TO_NAME_COLUMNS))
        self._is_all_seen = len(first) < _RECORDS_TO_NAME_COLUMNS
        self._learn(first)
        if not first:
            self.row_count = 0

    def look_for(self, names: Sequence[str], most_bytes: float) -> None:
        """Python parses only the lines that give a value to a field of such a name."""
        untyped = [plain_name(name) for name in names if not _is_typed(self._shape, plain_name(name))]
        for block in self.text.blocks() if untyped and not self._is_all_seen else ():
            lasts = {name.rpartition(".")[2] for name in untyped}
            spellings = "|".join(re.escape(text) for name in lasts for text in (name, json.dumps(name)[1:-1]))
            lines = lines_of(block)
            lines = lines.filter(
                pc.match_substring_regex(lines, rf'(?i)({spellings})\s*"\s*:\s*([^\sn\[]|\[\s*[^\s\]])')
            )
            for start in range(0, len(lines), _RECORDS_TO_NAME_COLUMNS):
                self._learn(lines[start : start + _RECORDS_TO_NAME_COLUMNS].to_pylist())
                if not (untyped := [name for name in untyped if not _is_typed(self._shape, name)]):
                    return
            if (most_bytes := most_bytes - len(block)) <= 0:
                return

    def select(self, projection: Projection | None) -> None:
        if projection is None:
            self._learn_all()
            projection = Projection.of(self.schema.names, are_keys=True)
        else:
            self.look_for([".".join(path) for path in projection.paths], math.inf)
        self._projection = projection
        self._wanted = pruned(self._shape, projection.paths) if projection.paths else {}

    def parse(self, blocks: Iterable[str]) -> Iterator[pa.RecordBatch]:
        for block in blocks:
            if len(lines := lines_of(block)):
                yield from self._table(lines).combine_chunks().to_batches()

    def _learn(self, lines: Iterable[str]) -> None:
        for line in lines:
            self._shape = _learnt(self._shape, self._record(line))
        self.schema = pa.schema(list(_type_of(self._shape)))

    def _learn_all(self) -> None:
        """Any line may bring a new field. Python parses only the blocks in which Arrow meets something new."""
        for lines in filter(len, map(lines_of, self.text.blocks())):
            try:
                self._read(lines, _with_floats(self._shape), other_fields="error")
            except pa.ArrowInvalid:
                self._learn(lines.to_pylist())

    def _table(self, lines: pa.Array) -> pa.Table:
        for shape in (self._wanted, _with_floats(self._wanted)):
            with suppress(pa.ArrowInvalid):
                table = self._read(lines, shape)
                if not any(_has_inexact_float(chunk) for column in table.columns for chunk in column.chunks):
                    return table
        # Arrow refuses a long line, and NaN or half a character in any field. Nor does it say where.
        records = list(map(self._wanted_fields, lines.to_pylist()))
        try:
            return pa.table({name: as_array([record[name] for record in records]) for name in self._wanted})
        except CONVERSION_ERRORS as error:
            raise InputError(f"Cannot read {self.name}: {error!s:.200}. Give each field one type.") from None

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
        for name, shape in self._wanted.items():
            if fault := _fault(record.get(name), shape, self._projection.are_keys or name in self._projection.ids):
                raise InputError(f"{self.text.place_of(line.__eq__)} is not a valid record: {shown(name)} {fault}")
        return dict(pruned(record, self._projection.paths))

    def _read(self, lines: pa.Array, shape: dict[str, Shape], other_fields: str = "ignore") -> pa.Table:
        if pc.match_substring_regex(lines, r"^\s*\{").false_count:  # an older Arrow takes `null` for a record
            raise pa.ArrowInvalid("it is not an object")
        whole = pa.LargeListArray.from_arrays([0, len(lines)], lines)
        content = pc.binary_join(whole, pa.scalar("\n", STRING))[0].as_buffer()
        table = pyarrow.json.read_json(
            pa.BufferReader(content),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1),
            pyarrow.json.ParseOptions(
                explicit_schema=pa.schema(list(_type_of(shape))), unexpected_field_behavior=other_fields
            ),
        )
        if len(table) != len(lines):
            raise pa.ArrowInvalid("it is not exactly one object")
        return table

    def _malformed(self, line: str, reason: str) -> InputError:
        remedy = "Each line must be one whole JSON object."
        if line.lstrip().startswith("["):
            remedy = "This is a JSON array. Write an object a line instead, as `jq -c '.[]'` does."
        return InputError(f"{self.text.place_of(line.__eq__)} is not a valid record: {reason.rstrip('. ')}. {remedy}")
