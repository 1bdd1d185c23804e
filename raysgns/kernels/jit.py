"""How functions are compiled and cached."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from filelock import FileLock
from numba._dispatcher import compute_fingerprint

from raysgns.kernels.cache import source_folder, writable
from raysgns.kernels.simd import LANES

Function = TypeVar("Function", bound=Callable[..., Any])

# The flags leave out "no NaN" and "no infinity", so that a run that diverges can be detected.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}
# Without Numba's runtime nothing can be allocated, and no reference is counted in a hot loop.
_OPTIONS: dict[str, Any] = {"fastmath": _FAST_MATH, "error_model": "numpy", "nogil": True, "_nrt": False}

_addresses: dict[tuple[Any, bytes], int] = {}


@functools.cache
def cache_folder() -> Path | None:
    folder = source_folder()
    return folder and writable(folder / f"{numba.__version__}-{LANES}")


def inlined(function: Function) -> Function:
    """A step of a kernel. It is callable from compiled code only."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_OPTIONS}
    compiled = numba.njit(**options)(function)
    # Numba would compile it again for each constant that it is given. LLVM folds those in when it inlines.
    template = compiled.get_call_template
    compiled.get_call_template = lambda types, keywords: template(tuple(map(numba.types.unliteral, types)), keywords)
    return cast(Function, compiled)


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
        # Numba's own loader first imports all that it can compile, SciPy included. Cached code needs none of that.
        compiled._cache.load_overload = compiled._cache._load_overload
        compiled.compile = _locked(compiled.compile, folder / f"{function.__name__}.lock")
    return cast(Function, compiled)


def address_of(entry: Callable[..., Any], arguments: tuple[Any, ...], like_result: Any) -> int:
    """Of a kernel's code for arguments of these types. It is compiled, or loaded from the cache, if need be."""
    key = entry, compute_fingerprint(arguments)  # which takes a thousandth of the time of their types
    if key not in _addresses:
        dispatcher: Any = entry
        signature = tuple(map(numba.typeof, arguments))
        dispatcher.compile(signature)
        compiled = dispatcher.overloads[signature]
        assert compiled.signature.return_type == numba.typeof(like_result), "`call_at` would misread the result"
        _addresses[key] = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    return _addresses[key]


def _locked(compile_signature: Callable[[Any], Any], path: Path) -> Callable[[Any], Any]:
    """Numba does not lock its cache: two first compiles could pair one's index with the other's code."""

    def compile_alone(signature: Any) -> Any:
        with FileLock(path):
            return compile_signature(signature)

    return compile_alone
