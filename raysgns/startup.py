"""Shortening the start of a process that is ours alone: the command's, or an actor's. Never call it in a user's."""

import gc
import sys

import pyarrow as pa

_OBJECTS_A_COLLECTION = 50_000


class _HidingPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def start_lean() -> None:
    gc.freeze()  # what is imported stays to the end, so no collection need look at it
    gc.set_threshold(_OBJECTS_A_COLLECTION)  # Numba's import is yet to come
    # Arrow imports pandas to see whether its first array comes from there, which takes as long as importing Numba.
    hiding = _HidingPandas()
    sys.meta_path.insert(0, hiding)
    try:
        pa.array([0])
    finally:
        sys.meta_path.remove(hiding)


def show_pandas_to_arrow() -> None:
    """After `start_lean`, Arrow takes a Series for a plain sequence until it has been asked to make a data frame."""
    pa.table({}).to_pandas()
