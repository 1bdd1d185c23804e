"""What an option may name in a table: a column, a dotted path into its records, or a partition."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.data.columns import STRING, is_list, plain_name, relisted, without_extension

Path = tuple[str, ...]

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_SMALL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def partition_of(path: str) -> dict[str, pa.Scalar]:
    """The values in a file's folders, such as day=2024-01-31, as Hive and Spark write them."""
    values = {}
    for folder in path.split("/")[:-1]:
        name, equals, value = map(unquote, folder.partition("="))
        if name and equals:
            typed = int(value) if _SMALL_INTEGER.fullmatch(value) else value
            values[name] = pa.scalar(None if value == _NO_VALUE else typed)
    return values


class Fields:
    """The fields of one table. A column wins over a path or a partition of the same name."""

    def __init__(
        self, schema: pa.Schema, name: str, wanted: Iterable[str] = (), constants: Mapping[str, pa.Scalar] = {}
    ) -> None:
        """The keys of a map are in no schema, so only those that are `wanted` become fields."""
        self.name = name
        self.columns = pa.schema(field for field in schema if field.name)
        self._paths: dict[str, Path] = {}
        self._constants: dict[str, pa.Scalar] = {}
        taken = set(map(plain_name, self.columns.names))
        others = []
        for field in self.columns:
            for path, kind in _leaves((field.name,), field.type, list(wanted)):
                if len(path) > 1 and plain_name(dotted := ".".join(path)) not in taken:
                    self._paths[dotted] = path
                    others.append(pa.field(dotted, kind))
        for column, value in constants.items():
            if plain_name(column) not in taken:
                self._constants[column] = value
                others.append(pa.field(column, value.type))
        self.schema = pa.schema([*self.columns, *others])

    def has(self, wanted: str) -> bool:
        return plain_name(wanted) in map(plain_name, self.schema.names)

    def type_of(self, field: str) -> pa.DataType:
        return self.schema.field(field).type

    def is_nested(self, field: str) -> bool:
        return field in self._paths

    def paths_of(self, fields: Iterable[str]) -> list[Path]:
        """What has to be read from the table for these fields."""
        return [self._paths.get(field, (field,)) for field in fields if field not in self._constants]

    def values(self, batch: pa.RecordBatch, field: str) -> pa.Array:
        """One for each row. A path through a list of records gives a list."""
        if field in self._constants:
            return pa.repeat(self._constants[field], len(batch))
        column, *inner = self._paths.get(field, (field,))
        return _follow(batch[column], inner)


def _leaves(path: Path, kind: pa.DataType, wanted: Sequence[str]) -> Iterator[tuple[Path, pa.DataType]]:
    if pa.types.is_struct(kind):
        for field in kind:
            yield from _leaves((*path, field.name), field.type, wanted)
    elif pa.types.is_map(kind):
        prefix = ".".join(path) + "."
        keys = {name[len(prefix) :] for name in wanted if name.casefold().startswith(prefix.casefold())}
        if kind.key_type in (pa.string(), STRING):
            yield from (((*path, key), kind.item_type) for key in sorted(keys))
    elif is_list(kind):
        for inner, leaf in _leaves(path, kind.value_type, wanted):
            yield inner, leaf if is_list(leaf) else pa.large_list(leaf)
    else:
        yield path, kind


def _follow(values: pa.Array, path: Sequence[str]) -> pa.Array:
    values = without_extension(values)
    if not path or pa.types.is_null(values.type):
        return values
    if pa.types.is_map(values.type):
        return pc.map_lookup(values, pa.scalar(path[0], values.type.key_type), "last")
    if pa.types.is_struct(values.type):
        place = values.type.get_field_index(path[0])
        return pa.nulls(len(values)) if place < 0 else _follow(pc.struct_field(values, [place]), path[1:])
    lists = relisted(values, _follow(values.flatten(), path))
    if not is_list(lists.type.value_type):
        return lists
    inner = relisted(lists.values, lists.values.flatten())
    offsets = np.asarray(inner.offsets)[np.asarray(lists.offsets)]
    return pa.LargeListArray.from_arrays(offsets, inner.values, mask=values.is_null())
