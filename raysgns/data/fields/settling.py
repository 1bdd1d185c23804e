"""Settling each column once for a whole input, so that its files agree with each other and with the model."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from raysgns.data.columns import INTEGER, STRING, id_key_type, is_list, known_type, plain_name, scalar_key_type
from raysgns.data.events.columns import id_places
from raysgns.data.fields.choosing import Columns
from raysgns.data.fields.clocks import settle_timing
from raysgns.data.fields.keys import KeyRule, spelling_of, typed_keys
from raysgns.data.fields.layout import Rules, column_name, event_values
from raysgns.data.fields.lists import split_cells
from raysgns.data.fields.paths import Fields
from raysgns.options.config import Config
from raysgns.options.settled_columns import KeyType, SettledColumns, SettledKeys, Spelling

_TYPES: dict[KeyType | None, pa.DataType] = {"int64": INTEGER, "string": STRING}


@dataclass(frozen=True)
class Witness:
    """What one table shows of its columns."""

    fields: Fields
    columns: Columns
    sample: pa.RecordBatch | None
    oversized: frozenset[str] = frozenset()  # its fields with integers that 64 signed bits cannot hold


class _Evidence:
    """What the tables of an input show of one column of keys."""

    def __init__(self) -> None:
        self.types: set[pa.DataType] = set()
        self._samples: list[pa.Array] = []

    def add(self, witness: Witness, column: str, values: pa.Array | None) -> None:
        kind = witness.fields.type_of(column)
        own = known_type(id_key_type(kind.value_type if is_list(kind) else kind))
        if own:
            self.types.add(own)
        if column in witness.oversized:
            self.types.add(STRING)
        if values is not None and values.null_count < len(values):
            self._samples.append(typed_keys(values, column_name(witness.fields, column)))
            self.types.add(self._samples[-1].type)

    def rule(self, before: SettledKeys, is_fixed: bool) -> KeyRule:
        """If the type of `before` is fixed, values that cannot take it keep their own, and are refused for that."""
        found = spelling_of(self._samples)
        own = STRING if STRING in self.types else next(iter(self.types), None)
        known = _TYPES.get(before.type)
        is_alike = (found in ("numbers", None) and is_fixed) if known == INTEGER else before.spelling != "names"
        takes_known = known is not None and (own is None or is_alike or (known == STRING and not is_fixed))
        return KeyRule(known if takes_known else own, before.spelling or found)


def needs_sample(fields: Fields, columns: Columns, config: Config) -> bool:
    """Plain texts with no ids leave nothing to settle."""
    return bool(columns.id_column or config.list_separator or is_list(fields.type_of(columns.column)))


def settle(witnesses: Sequence[Witness], config: Config) -> Rules:
    """`config.settled_columns` has what earlier runs have settled."""
    return (_for_events if config.group_by else _for_texts)(witnesses, config, config.settled_columns)


def _for_texts(witnesses: Sequence[Witness], config: Config, before: SettledColumns) -> Rules:
    tokens = _Evidence()
    ids = _Evidence()
    has_prose = is_plain = False
    for witness in witnesses:
        fields = witness.fields
        column = witness.columns.column
        kind = fields.type_of(column)
        if is_list(kind) or config.list_separator:
            lists = None if witness.sample is None else fields.values(witness.sample, column)
            lists = None if lists is None else split_cells(lists, config.list_separator, fields.name)
            tokens.add(witness, column, lists.flatten() if lists is not None and is_list(lists.type) else None)
            is_plain |= is_list(kind) and scalar_key_type(kind.value_type) is not None
        else:
            has_prose |= kind != pa.null()
        if id_column := witness.columns.id_column:
            ids.add(witness, id_column, None if witness.sample is None else fields.values(witness.sample, id_column))
    keys = None
    settled = before
    if tokens.types and not has_prose:
        # Integers among words are a mistake, unless the model's words are known to be numbers.
        keys = tokens.rule(before.keys.model_copy(update={"spelling": before.keys.spelling or _unknown(before)}), True)
        settled = settled.model_copy(update={"keys": _kept(keys, before.keys)})
        if is_plain and tokens.types == {keys.type}:  # real lists hold what their writer meant
            keys = None
    id_rule = None
    if any(witness.columns.id_column for witness in witnesses):
        id_rule = ids.rule(before.ids, is_fixed=config.has_documents)
        settled = settled.model_copy(update={"ids": _kept(id_rule, before.ids)})
    return Rules(keys, id_rule, (), None, config.list_separator, settled)


def _unknown(before: SettledColumns) -> Spelling | None:
    return "names" if before.keys.type == "string" else None


def _for_events(witnesses: Sequence[Witness], config: Config, before: SettledColumns) -> Rules:
    names = [plain_name(name) for name in config.group_by or ()]
    keyed = [_Evidence() for _ in range(1 + len(names))]
    times: list[dict[str, pa.Array]] = [{} for _ in config.order_by or ()]
    for witness in witnesses:
        columns = witness.columns
        values: Sequence[pa.Array | None] = [None] * len(keyed)
        if witness.sample is not None:
            values, _ = event_values(witness.fields, columns, witness.sample, config.list_separator)
            for samples, column, some in zip(times, columns.times, values[len(keyed) :], strict=True):
                samples[column_name(witness.fields, column)] = some
        for evidence, column, some in zip(keyed, (columns.column, *columns.groups), values, strict=False):
            evidence.add(witness, column, some)
    items = keyed[0].rule(before.keys, is_fixed=True)
    if items.spelling == "times":  # items that are written as text stay as they are
        items = KeyRule(items.type, "names")
    places = id_places(config)
    id_place = places[0] if len(places) == 1 else None
    groups = []
    for place, name in enumerate(names):
        is_id = place == id_place and config.has_documents
        groups.append(keyed[1 + place].rule(before.ids if is_id else before.groups.get(name, SettledKeys()), is_id))
    ids = None if id_place is None else groups[id_place]
    timing = settle_timing(times, config, before.plain_gap) if times else None
    news = {
        "keys": _kept(items, before.keys),
        "ids": _kept(ids, before.ids) if ids and config.has_documents else before.ids,
        "groups": before.groups | {name: _kept(rule, SettledKeys()) for name, rule in zip(names, groups, strict=True)},
        "plain_gap": timing.plain_gap if timing else before.plain_gap,
    }
    return Rules(items, ids, tuple(groups), timing, config.list_separator, before.model_copy(update=news))


def _kept(rule: KeyRule, before: SettledKeys) -> SettledKeys:
    name = next((name for name, kind in _TYPES.items() if kind == rule.type), before.type)
    return SettledKeys(type=name, spelling=rule.spelling)
