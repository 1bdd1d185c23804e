"""Web addresses as files that have a size and can be read from any byte, whatever their server offers."""

import mmap
import re
import tempfile
import zlib
from functools import lru_cache
from typing import IO, Any, NamedTuple

import pyarrow as pa
from fsspec import AbstractFileSystem
from fsspec.asyn import sync

from raysgns.credentials import WITHHELD

_PAGE = re.compile(rb"\s*<(!doctype html|html)[\s>]", re.I)
_NEVER_STORED = (
    "Signatures, tokens and passwords are never stored, so neither resume nor replay can read an address that needs "
    "one. For those, download the file first, or give the store's own URL and its credentials in storage_options."
)


class RefusedError(PermissionError):
    """The file may well be there, but this address does not give the right to it."""


class _Answer(NamedTuple):
    size: int
    stamp: str
    copy: pa.Buffer | None  # the whole file, if the server sends no ranges


class WebFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """Read-only. What is downloaded is kept for one `visit`, so that the next run sees the file as it is then."""

    protocol = ("http", "https")
    cachable = False

    def __init__(self, http: AbstractFileSystem, visit: str) -> None:
        super().__init__()
        self._http = http
        self._visit = visit

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        copied = _first_answer(self._http, path, self._visit)
        answer = copied if copied.copy is not None else sync(self._http.loop, _ask, self._http, path)
        return {"name": path, "type": "file", "size": answer.size, "ETag": answer.stamp}

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        raise NotADirectoryError(0, "a web server has pages, and no folders.")

    def find(self, path: str, **_: Any) -> dict[str, dict[str, Any]]:
        return {path: self.info(path)}

    def glob(self, path: str, **_: Any) -> dict[str, dict[str, Any]]:
        """Follows the links of a folder's page. A question mark starts a query, and is no wildcard."""
        if "?" in path:
            return self.find(path)
        links = self._http.glob(path, detail=True)
        # A page also links to itself in other orders, as "?C=M;O=A".
        return {link: self.info(link) for link, info in links.items() if info["type"] == "file" and "?" not in link}

    def _open(self, path: str, mode: str = "rb", cache_type: str | None = None, **_: Any) -> Any:
        answer = _first_answer(self._http, path, self._visit)
        if answer.copy is not None:
            return pa.BufferReader(answer.copy)
        headers = _options(self._http)["headers"]
        return self._http.open(path, mode, size=answer.size, cache_type=cache_type, headers=headers)

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        """Never from a copy, since a model's manifest may have been replaced."""
        return bytes(self._http.cat_file(path)[start:end])


def _options(http: AbstractFileSystem, **headers: str) -> dict[str, Any]:
    """Sizes and ranges are of the file, so it must not be compressed on the way."""
    return dict(http.kwargs) | {"headers": {"Accept-Encoding": "identity", **http.kwargs.get("headers", {}), **headers}}


@lru_cache(maxsize=32)  # more than the threads that open files at once
def _first_answer(http: AbstractFileSystem, url: str, visit: str) -> _Answer:
    return sync(http.loop, _ask, http, url)  # type: ignore[no-any-return]


async def _ask(http: AbstractFileSystem, url: str, is_ranged: bool = True) -> _Answer:
    """Asks for the first bytes. A server that has no ranges answers with the whole file, which is then kept."""
    from aiohttp import ClientTimeout

    if f"={WITHHELD}" in url or f"?{WITHHELD}" in url:
        raise RefusedError(0, f"a part of its query may be a secret, and was withheld. {_NEVER_STORED}")
    options = {"timeout": ClientTimeout(sock_connect=30, sock_read=300)}  # in place of five minutes for the whole
    options |= _options(http, **{"Range": "bytes=0-255"} if is_ranged else {})
    session = await http.set_session()
    name = url.partition("?")[0].lower()
    try:
        response = await session.get(http.encode_url(url), auto_decompress=not name.endswith(".gz"), **options)
    except TypeError as error:
        advice = """Put another file system's options under its name, as in {"s3": {...}}."""
        raise OSError(0, f"storage_options do not suit a web address: {error}. {advice}") from None
    async with response:
        total = response.headers.get("Content-Range", "").rpartition("/")[2]
        is_encoded = response.headers.get("Content-Encoding", "identity") != "identity"
        if is_ranged and (response.status == 416 or (response.status == 206 and (is_encoded or not total.isdigit()))):
            return await _ask(http, url, False)
        if response.status >= 400:
            kind = {401: RefusedError, 403: RefusedError, 404: FileNotFoundError, 410: FileNotFoundError}
            advice = f" {_NEVER_STORED}" * (response.status in (401, 403))
            reason = f"the server answers {response.status} {response.reason}.{advice}"
            raise kind.get(response.status, OSError)(0, reason)
        if response.status == 206:
            head = await response.read()
            stamp = response.headers.get("ETag") or response.headers.get("Last-Modified")
            answer = _Answer(int(total), stamp or "", None)
        else:
            with tempfile.TemporaryFile() as file:  # it has no name, so a killed process leaves nothing behind
                async for piece in response.content.iter_any():
                    file.write(piece)
                copy = _mapped(file)
            head = copy[:256].to_pybytes()
            answer = _Answer(copy.size, f"{zlib.crc32(copy):08x}", copy)
        if response.content_type == "text/html" and _PAGE.match(head) and not name.endswith((".html", ".htm")):
            raise OSError(
                0,
                "the server answers with a web page. Give the address of the file itself, or a folder's files as "
                "a glob, such as folder/*.txt.",
            )
        return answer


def _mapped(file: IO[bytes]) -> pa.Buffer:
    file.flush()
    return pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.tell() else b"")
