"""The kinds of things that have rows. Each kind numbers its own from 0, and has the same row in all of its tables."""

from typing import Literal

from raysgns.objectives.base import KEY_TABLES

# A key must earn its row by its count. An id has one as soon as it is seen. A model has at most one space of ids.
IdSpace = Literal["documents", "pieces"]
Space = Literal["keys", IdSpace]

TABLES: dict[Space, tuple[str, ...]] = {"keys": KEY_TABLES, "documents": ("documents",), "pieces": ("pieces",)}
