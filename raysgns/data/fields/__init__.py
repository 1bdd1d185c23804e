"""From the fields of tables, as they were saved, to keys and times that agree throughout an input."""
