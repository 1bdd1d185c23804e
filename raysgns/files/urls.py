"""URLs as they may be stored and shown: leading to the same file, but holding no secret."""

import hashlib
import re
from typing import NamedTuple

from fsspec import get_filesystem_class
from fsspec.implementations.local import LocalFileSystem
from fsspec.registry import known_implementations

WITHHELD = "withheld-"

# A secret key may hold a slash, but digits and a slash after the colon are a port and a path.
_LOGIN = re.compile(r"(?<=://)([^/@:\s]*):(?!\d+/)[^@\s]*@(?:[^/?\s]*@)?")
_WEB_ADDRESS = re.compile(r"(https?://)(?:[^/?@\s]*@)?([^?\s]*)(?:\?(\S*[^\s'\",.)]))?")
# These give the right to a file, and do not say which file it is.
_CREDENTIAL = re.compile(
    r"x-(amz|goog|oss)-.*|sig|.*(signature|secret|passw|pwd|credential|api.?key|access.?(key|id|token)).*", re.I
)
_TERM_OF_A_SIGNATURE = re.compile(r"expires|policy|key-pair-id|s[eiprstv]|s[ip][pr]|sk[a-z]+|srt|x-id", re.I)
# These may do either, and so may any long value.
_DOUBTFUL = re.compile(r"[^=]*(token|key|auth|sig|pass|jwt|hmac|code|session|ticket)[^=]*=|.*[\w%+-]{20}", re.I)


def without_credentials(text: str) -> str:
    """Leaves the logins out of a text's URLs, and the secrets out of the queries of its web addresses."""
    return _WEB_ADDRESS.sub(lambda url: url[1] + url[2] + _public_query(url[3] or ""), _LOGIN.sub("", text))


def public_url(url: str) -> str:
    """The same for a URL alone, in which a space is no end."""
    path, _, query = url.partition("?")
    is_web = path.rpartition("::")[2].startswith(("http://", "https://"))
    return without_credentials(path) + _public_query(query) if is_web else without_credentials(url)


def _public_query(query: str) -> str:
    fields = [(field.partition("=")[0], field) for field in query.split("&") if field]
    is_signed = any(_CREDENTIAL.fullmatch(name) for name, _ in fields)
    kept = [
        _withheld(field) if _DOUBTFUL.match(field) and WITHHELD not in field else field
        for name, field in fields
        if not (_CREDENTIAL.fullmatch(name) or (is_signed and _TERM_OF_A_SIGNATURE.fullmatch(name)))
    ]
    return "?" * bool(kept) + "&".join(kept)


def _withheld(field: str) -> str:
    """A short hash still tells two files apart."""
    name, sign, _ = field.rstrip("=").partition("=")
    return (name + sign) * bool(sign) + WITHHELD + hashlib.sha256(field.encode()).hexdigest()[:12]


class Surroundings(NamedTuple):
    """What a URL says besides its path, which fsspec turns into options and cannot spell again."""

    caches: str = ""  # "simplecache::"
    server: str = ""  # "sftp://user@host:22", or "abfs://container@account.dfs.core.windows.net"
    root: str = ""  # the part of a path that `server` stands for, as "container"
    archives: str = ""  # "::/data/texts.zip"

    @classmethod
    def of(cls, url: str) -> "Surroundings":
        links = url.split("::")
        caches = ""
        while len(links) > 1 and links[0] in known_implementations:
            caches += links.pop(0) + "::"
        archives = "".join(f"::{_absolute(link)}" for link in links[1:])
        server = re.match(r"([\w+.-]+)://[^/]*", _LOGIN.sub(r"\1@", links[0]))
        if not server or not (kind := get_filesystem_class(server[1]))._get_kwargs_from_urls(f"{server[0]}/"):
            return cls(caches, "", "", archives)
        return cls(caches, server[0], kind._strip_protocol(f"{server[0]}/").rstrip("/"), archives)

    def spell(self, path: str, plain_url: str) -> str:
        url = f"{self.server}/{path.removeprefix(self.root).lstrip('/')}" if self.server else plain_url
        return self.caches + url + self.archives


def _absolute(link: str) -> str:
    if link in known_implementations:
        return link
    if "://" not in link or link.startswith("file://"):
        return str(LocalFileSystem._strip_protocol(link))
    return public_url(link) if link.startswith("http") else _LOGIN.sub(r"\1@", link)
