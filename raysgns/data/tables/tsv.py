"""TSV. Some writers quote fields and others do not, so a quote never hides a tab or a line break."""

import pyarrow as pa
import pyarrow.compute as pc

from raysgns.data.tables import csv
from raysgns.errors import InputError

_QUOTED = '^"[^"]*(""[^"]*)*"$'
# Quoted as Spark does it, and in no other way.
_BACKSLASHED = r'^"([^"\\]|\\[^"])*\\"([^"\\]|\\.)*"$'


class Reader(csv.Reader):
    extensions = (".tsv", ".tab")
    default_delimiter = "\t"
    quoting_advice = "If quoted fields hold tabs or line breaks, set input_format to csv and delimiter to tab."

    def _may_quote_separators(self) -> bool:
        # With one column, no count of fields would reveal a quoted line break.
        return len(self._names) == 1 or self._escape is not None

    def _unquoted(self, field: pa.Array) -> pa.Array:
        if self._has_quoting or not pc.starts_with(field, '"').true_count:
            return field
        quoted = pc.match_substring_regex(field, _QUOTED)
        if pc.and_not(pc.match_substring_regex(field, _BACKSLASHED), quoted).true_count:
            raise InputError(f"{self.name} has a quoted field with stray quotes inside it. {csv.ESCAPING_ADVICE}")
        return pc.if_else(quoted, pc.replace_substring(pc.utf8_slice_codeunits(field, 1, -1), '""', '"'), field)
