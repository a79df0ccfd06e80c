"""The source that `prepare` and `open_prepared` return."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from headrace.base.fingerprint import plain
from headrace.base.types import Array, Arrays, Fingerprint
from headrace.core.order import Groups
from headrace.core.recipe import Table
from headrace.core.request import Request
from headrace.core.source import Source, Wrapper


class Prepared(Wrapper):
    """A source made again over stored tables, which answers for the one that was prepared.

    It has that one's fingerprint and groups, so a loader's order and state hold for both.
    """

    def __init__(
        self,
        source: Source,
        checksum: str,
        *,
        fingerprint: Fingerprint,
        summary: Mapping[str, str],
        groups: Sequence[Any] | None,
    ) -> None:
        self.source = source
        self.spec = source.spec
        self._checksum = checksum
        self._fingerprint = fingerprint
        self._summary = dict(summary)
        self._groups = None if groups is None else Groups(*groups)

    def read(self, request: Request, out: Arrays) -> None:
        self.source.read(request, out)

    def fingerprint(self) -> Fingerprint:
        fingerprint: Fingerprint = plain(self._fingerprint)
        return fingerprint

    def groups(self) -> Groups | None:
        return self._groups

    def labels(self) -> Array:
        return self.source.labels()

    def summary(self) -> dict[str, str]:
        return dict(self._summary)

    def _origins(self, indices: Array | None, field: str) -> list[tuple[Source, Array | None]]:
        return [(self.source, indices)]

    def _recipe(self) -> Table:
        return Table(self, lambda: [self._checksum.encode()])


def facts_of(source: Source) -> dict[str, Any]:
    """The keywords of `Prepared` that stand for `source`."""
    groups = source.groups()
    return {
        "fingerprint": plain(source.fingerprint()),
        "summary": source.summary(),
        "groups": None if groups is None else (groups.edges, groups.together),
    }
