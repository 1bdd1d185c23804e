"""If one of these fails, a new Numba has moved or changed something private that raysgns/kernels/jit.py uses."""

import re
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import cgutils

from raysgns.kernels import jit
from raysgns.kernels.threads.intrinsics import call_at


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "cache_folder", lambda: tmp_path)


def double(number):
    return 2 * number


def wrappers(compiled):
    (code,) = compiled.inspect_llvm().values()
    return {kind for kind in ("cpython", "cfunc") if re.search(f"define.*{kind}", code)}


def test_a_kernel_cannot_allocate():
    with pytest.raises(Exception, match="NRT required but not enabled"):
        jit.kernel(lambda: np.empty(1)[0])()


def test_a_step_is_compiled_once_for_all_constants_and_without_wrappers():
    step = jit.inlined(double)
    assert numba.njit(lambda: step(1) + step(2))() == 6
    assert step.signatures == [(numba.int64,)], "Numba no longer types a call through get_call_template"
    assert wrappers(numba.njit("int64(int64)")(double)) == {"cpython", "cfunc"}
    assert not wrappers(step), "Numba no longer follows no_cpython_wrapper and no_cfunc_wrapper"


def test_a_kernel_is_cached_in_its_folder_under_a_lock(tmp_path, monkeypatch):
    locks = []
    lock = jit.FileLock
    monkeypatch.setattr(jit, "FileLock", lambda path: locks.append(path.name) or lock(path))
    users_folder = numba.config.CACHE_DIR
    for hits in (0, 1):
        compiled = jit.kernel(double)
        assert compiled(2) == 4
        assert compiled.stats.cache_hits.total() == hits, "Numba no longer loads through _cache._load_overload"
    assert list(tmp_path.rglob("*.nbi")), "Numba no longer reads config.CACHE_DIR as caching is enabled"
    assert locks == ["double.lock"] * 2, "Numba no longer compiles through Dispatcher.compile"
    assert users_folder == numba.config.CACHE_DIR


def test_a_kernel_is_called_by_its_address_whether_compiled_or_loaded():
    caller = numba.njit(lambda address, number: call_at(address, (number,), number))
    for compiled in (jit.kernel(double), jit.kernel(double)):
        assert caller(jit.address_of(compiled, (1,), 0), 21) == 42
        assert caller(jit.address_of(compiled, (1.0,), 0.0), 0.25) == 0.5
    assert compiled.stats.cache_hits.total() == 2


def test_cgutils_has_what_the_intrinsics_call():
    """Numba's guide to extensions uses this module, but promises nothing about it."""
    sources = Path(jit.__file__).parent.rglob("*.py")
    used = {name for path in sources for name in re.findall(r"cgutils\.(\w+)", path.read_text("utf-8"))}
    assert used
    assert used <= set(dir(cgutils))
