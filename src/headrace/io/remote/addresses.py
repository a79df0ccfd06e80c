"""URLs as paths that are safe to show.

Paths end up in messages, indexes and manifests. So a URL's query and password are taken out of it
as soon as it is given, and an alias stands where a user name would:
`https://private-0123456789abcdef@host/folder`. Paths joined to that keep the alias, and URLs that
differ only in their queries stay different.
"""

from __future__ import annotations

import dataclasses
import hashlib
import posixpath
import re
import time
from typing import Any, NamedTuple, TypeGuard

from headrace.io.remote.settings import SCHEMES, Settings, inherit, settings_at

_ALIAS = re.compile("private-[0-9a-f]{16}")
_SCHEME = re.compile("([A-Za-z][A-Za-z0-9+]*)://")
# What `pathlib` makes of a URL.
_ONE_SLASH = re.compile("^(s3|gs|https?):/(?!/)")


@dataclasses.dataclass(frozen=True)
class Secret:
    """What was taken out of a URL.

    Attributes:
        key: The path with which it was given.
        login: "user:password", still percent-encoded.
    """

    key: str = ""
    login: str = dataclasses.field(default="", repr=False)
    query: str = dataclasses.field(default="", repr=False)


class Url(str):
    """A remote path without credentials. When pickled, it takes them and its settings along."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        alias = _split(self).login
        return _unpickled, (str(self), self.settings, _secrets.get(alias))

    @property
    def scheme(self) -> str:
        """Such as "s3"."""
        return _split(self).scheme

    @property
    def host(self) -> str:
        """The bucket, or the server with its port."""
        return _split(self).host

    @property
    def key(self) -> str:
        """What follows the host and its slash."""
        return _split(self).key

    @property
    def settings(self) -> Settings:
        """How to reach it."""
        return settings_at(f"{self.scheme}://{self.host}/{self.key}")

    @property
    def secret(self) -> Secret | None:
        """Empty without an alias; None if this process was never told what the alias is for."""
        alias = _split(self).login
        return _secrets.get(alias) if alias else Secret()


_secrets: dict[str, Secret] = {}
_opened_at = time.time_ns()


def is_remote(path: object) -> TypeGuard[str]:
    """Whether `path` is the URL of a file or folder in a store."""
    return isinstance(path, str) and path.startswith(SCHEMES)


def given_url(path: str) -> Url | None:
    """The `Url` for a path that a user gave, or None for a local one."""
    global _opened_at
    if isinstance(path, Url):
        return to_url(path)
    path = _ONE_SLASH.sub(r"\1://", path)
    if is_remote(path):
        _opened_at = time.time_ns()
        return to_url(path)
    if scheme := _SCHEME.match(path):
        raise ValueError(f"{scheme[0]} cannot be read; a URL starts with {', '.join(SCHEMES)}.")
    return None


def opened_at() -> int:
    """When a user last gave a URL, in nanoseconds. What was learnt of a store before is stale."""
    return _opened_at


def to_url(path: str) -> Url:
    """A remote path without credentials, dot segments or a last slash."""
    query = ""
    if path.startswith("http"):
        path, _, query = path.partition("#")[0].partition("?")
    scheme, login, host, key = _split(path)
    if login and not scheme.startswith("http"):
        raise ValueError(f"Keys do not go in {scheme}:// paths. Pass them to hr.configure_remote.")
    # A password with an unescaped slash would be taken for a port, and shown.
    if not re.fullmatch(r"(\[[\w:.]+\]|[^:]+)(:[0-9]+)?", host):
        raise ValueError(
            f"This {scheme}:// path has no valid bucket or server. In a password, write "
            "/ as %2F, ? as %3F and # as %23."
        )
    if {".", ".."} & set(key.split("/")):
        key = posixpath.normpath(f"/{key}").lstrip("/")
    key = key.rstrip("/")
    if query or (login and not _ALIAS.fullmatch(login)):
        # A weak password could be guessed from its digest, so it is left out.
        named = ascii((host, key, login.partition(":")[0], query))
        alias = f"private-{hashlib.sha256(named.encode()).hexdigest()[:16]}"
        _secrets[alias] = Secret(key, login, query)
        login = alias
    return Url(f"{scheme}://{login}{'@' if login else ''}{host}/{key}".rstrip("/"))


class _UrlParts(NamedTuple):
    scheme: str
    login: str
    host: str
    key: str


def _split(path: str) -> _UrlParts:
    scheme, _, rest = path.partition("://")
    authority, _, key = rest.partition("/")
    login, _, host = authority.rpartition("@")
    return _UrlParts(scheme, login, host, key)


def _unpickled(path: str, settings: Settings, secret: Secret | None) -> Url:
    inherit(settings)
    if secret is not None:
        _secrets[_split(path).login] = secret
    return Url(path)
