"""Names from users' files, made safe to show."""

from __future__ import annotations

import logging
import re

# Controls, line separators, marks that reorder a line, and bytes of a name that are not UTF-8.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line, with Python's escapes for whatever a terminal would obey or could not encode."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def _escape_record(record: logging.LogRecord) -> bool:
    if _UNSAFE.search(message := record.getMessage()):
        record.msg, record.args = printable(message), ()
    return True


logging.getLogger("headrace").addFilter(_escape_record)
