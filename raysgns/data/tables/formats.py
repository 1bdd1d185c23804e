"""Which reader a file gets."""

from raysgns.data.tables.opening import format_by_name

__all__ = ["format_by_name"]
