"""The one rule by which addresses lose their secrets, in everything that is stored or shown."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

WITHHELD = "withheld-"

# A secret key may hold a slash, but digits and a slash after the colon are a port and a path. Two colons end a
# link in a chain of URLs.
_LOGIN = re.compile(r"(?<=://)([^/@:\s]*):(?!\d+/|:[\w+.-]*[:/])[^@\s]*@(?:[^/?\s]*@)?")
# In an address that stands alone, a space is no end.
_LOGIN_WITH_SPACES = re.compile(r"(?<=://)[^/@:]*:(?!\d+[/?:])[^@/]*@(?:[^/?]*@)?")
# A name with no password is a token to a web server or to Ray, but a user or a container to other file systems.
_TOKEN = re.compile(r"(\b(?:https?|ray)://)[^/?@\s]*@", re.I)
# Outside the web a question mark is a wildcard, or a part of a name, unless a secret follows it.
_BEFORE_QUERY = r"(\bhttps?://[^?{0}]*+|://[^?{0}]*+(?=\S*(?:sig|token|secret|passw|auth)[\w-]*=))\?"
_QUERY = re.compile(_BEFORE_QUERY.format(r"\s") + r"(\S*[^\s'\",.):])", re.I)
_QUERY_WITH_SPACES = re.compile(_BEFORE_QUERY.format("") + r"(.*)", re.I)
# These give the right to a file, and do not say which file it is.
_CREDENTIAL = re.compile(
    r"x-(amz|goog|oss)-.*|sig|.*(signature|secret|passw|pwd|credential|api.?key|access.?(key|id|token)).*", re.I
)
_TERM_OF_A_SIGNATURE = re.compile(r"expires|policy|key-pair-id|s[eiprstv]|s[ip][pr]|sk[a-z]+|srt|x-id", re.I)
# These may do either, and so may any long value.
_DOUBTFUL = re.compile(r"[^=]*(token|key|auth|sig|pass|jwt|hmac|code|session|ticket)[^=]*=|.*[\w%+-]{20}", re.I)


def without_credentials(text: str) -> str:
    """Leaves the logins out of a text's URLs, and the secrets out of their queries."""
    return _QUERY.sub(_with_public_query, _TOKEN.sub(r"\1", _LOGIN.sub("", text)))


def public_url(url: str) -> str:
    """The same for a URL alone."""
    if "://" not in url:
        return url
    url = _TOKEN.sub(r"\1", _LOGIN_WITH_SPACES.sub("", _LOGIN.sub("", url)))
    return _QUERY_WITH_SPACES.sub(_with_public_query, url)


def without_password(url: str) -> str:
    """It keeps the name of the user, who may log in with a key."""
    return _LOGIN.sub(r"\1@", url)


def public(value: Any) -> Any:
    """An option's value, or a mapping of options, with no secret in any address that it holds at any depth."""
    if isinstance(value, str):
        return public_url(value)
    if isinstance(value, Mapping):
        return {public(name): public(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        items = [public(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def _with_public_query(address: re.Match[str]) -> str:
    return address[1] + _public_query(address[2])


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
