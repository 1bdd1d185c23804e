"""Logs with one event a row, and the sequences that `group_by` makes of them."""
