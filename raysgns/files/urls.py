"""Spelling a URL again from what fsspec has made of it."""

import re
from typing import NamedTuple

from fsspec import get_filesystem_class
from fsspec.implementations.local import LocalFileSystem
from fsspec.registry import known_implementations

from raysgns.credentials import public_url, without_password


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
        server = re.match(r"([\w+.-]+)://[^/]*", without_password(links[0]))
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
    return public_url(link) if link.startswith("http") else without_password(link)
