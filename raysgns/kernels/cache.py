"""Where compiled kernels are kept. This file imports no Numba, so that a driver can look there."""

import functools
import hashlib
import os
import tempfile
from pathlib import Path

import platformdirs


@functools.cache
def source_folder() -> Path | None:
    """A folder for this exact source, or None where nothing can be written.

    Numba notices edits to a function's own file only, so the name hashes every kernel file.
    """
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    root = os.environ.get("RAYSGNS_CACHE_DIR") or platformdirs.user_cache_dir("raysgns")
    return writable(Path(root, hashlib.sha256(sources).hexdigest()[:16]))


def writable(folder: Path) -> Path | None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder
