"""The compiled code, and the only importer of Numba.

`kernels.sgns` and the like are imported on first use. An objective can therefore name its kernel
in the same file as its defaults, which the driver reads without waiting for Numba.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["cbow", "merge", "next_item", "rows", "sgns", "spherical", "windows"]

if TYPE_CHECKING:
    from raysgns.kernels import cbow, merge, next_item, rows, sgns, spherical, windows
else:

    def __getattr__(name: str) -> ModuleType:
        if name not in __all__:
            raise AttributeError(name)
        return importlib.import_module(f"{__name__}.{name}")
