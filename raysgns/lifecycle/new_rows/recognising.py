"""Bringing a history up to date with a listing, so that every listed file has a record."""
