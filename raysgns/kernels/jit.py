"""How functions are compiled, and where the results are cached."""

import functools
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from filelock import FileLock

from raysgns.kernels.simd import LANES

Function = TypeVar("Function", bound=Callable[..., Any])

# The flags leave out "no NaN" and "no infinity", so that a run that diverges can be detected.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}
# Without Numba's runtime nothing can be allocated, and no reference is counted in a hot loop.
_OPTIONS: dict[str, Any] = {"fastmath": _FAST_MATH, "error_model": "numpy", "nogil": True, "_nrt": False}


@functools.cache
def cache_folder() -> Path | None:
    """A folder for this exact source, or None where nothing can be written.

    Numba notices edits to a function's own file only, so the name hashes every kernel file.
    """
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    version = hashlib.sha256(sources + f"{numba.__version__} {LANES}".encode()).hexdigest()[:16]
    folder = Path(os.environ.get("RAYSGNS_CACHE_DIR") or platformdirs.user_cache_dir("raysgns")) / version
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


def inlined(function: Function) -> Function:
    """A step of a kernel. It is callable from compiled code only."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_OPTIONS}
    return cast(Function, numba.njit(**options)(function))


def kernel(function: Function) -> Function:
    """An entry point: compiled on first use, cached on disk, and run without the GIL."""
    compiled = numba.njit(no_cfunc_wrapper=True, **_OPTIONS)(function)
    if folder := cache_folder():
        # Numba reads the setting as caching is enabled. The user's own functions keep their folder.
        users_folder = numba.config.CACHE_DIR
        numba.config.CACHE_DIR = str(folder)
        try:
            compiled.enable_caching()
        finally:
            numba.config.CACHE_DIR = users_folder
        compiled.compile = _locked(compiled.compile, folder / f"{function.__name__}.lock")
    return cast(Function, compiled)


def _locked(compile_signature: Callable[[Any], Any], path: Path) -> Callable[[Any], Any]:
    """Numba does not lock its cache: two first compiles could pair one's index with the other's code."""

    def compile_alone(signature: Any) -> Any:
        with FileLock(path):
            return compile_signature(signature)

    return compile_alone
