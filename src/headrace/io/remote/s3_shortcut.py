"""Further requests to a bucket, modelled on one that botocore made with success.

botocore takes two milliseconds to work out each request's endpoint, region and headers and to
parse its reply, which would hold a process to 400 requests a second. Those do not differ within a
bucket. Its credentials, signatures and connections are still used.
"""

from __future__ import annotations

import base64
import dataclasses
import re
import urllib.parse
from http import HTTPStatus
from typing import Any

import deflate

from headrace.base.errors import import_extra
from headrace.io.remote.faults import ReplyError
from headrace.io.remote.store import Reply, range_header, reply_of

_SIGNED_FOR = re.compile(r"AWS4-HMAC-SHA256 Credential=.*/([^/]*)/s3/aws4_request,")
_OF_ONE_REQUEST = ("authorization", "range", "x-amz-date", "x-amz-security-token", "amz-sdk-")
_SUCCESSES = (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT)


@dataclasses.dataclass(frozen=True, repr=False)
class Shortcut:
    """What the requests to one bucket share.

    Attributes:
        root: The address, up to the key.
        region: The one to sign for; None if requests are anonymous.
    """

    credentials: Any
    session: Any
    root: str
    region: str | None
    headers: dict[str, str]

    @classmethod
    def after(cls, client: Any, request: Any, key: str) -> Shortcut | None:
        """From botocore's client and its prepared request; None if either is of another kind."""
        headers = {name.lower(): _text(value) for name, value in request.headers.items()}
        signed = _SIGNED_FOR.match(headers.get("authorization", ""))
        path = _quoted(key)
        if ("authorization" in headers and not signed) or not request.url.endswith(f"/{path}"):
            return None
        try:
            credentials, session = client._get_credentials(), client._endpoint.http_session
        except AttributeError:
            return None
        shared = {n: value for n, value in headers.items() if not n.startswith(_OF_ONE_REQUEST)}
        region = signed[1] if signed else None
        return cls(credentials, session, request.url.removesuffix(path), region, shared)

    async def get(self, key: str, start: int, stop: int) -> Reply | None:
        """`Store.get`. None leaves a redirect, a refusal or anything unusual to botocore."""
        try:
            response = await self.session.send(await self._request(key, start, stop))
            try:
                data = await response.raw.read()
            finally:
                response.raw.release()
            status, headers = response.status_code, response.headers
        except (AttributeError, ImportError, TypeError):  # botocore's insides have changed.
            return None
        if status >= HTTPStatus.NOT_FOUND:
            raise ReplyError(status=status)
        if status not in _SUCCESSES or not _fits_checksum(data, headers):
            return None
        return s3_reply(data, headers, start, stop)

    async def _request(self, key: str, start: int, stop: int) -> Any:
        headers = {**self.headers, "range": range_header(start, stop)}
        request = import_extra("botocore.awsrequest", "remote").AWSRequest(
            "GET", self.root + _quoted(key), headers, stream_output=True
        )
        if self.region is not None:
            keys = await self.credentials.get_frozen_credentials()
            signer = import_extra("botocore.auth", "remote").S3SigV4Auth
            signer(keys, "s3", self.region).add_auth(request)
        return request.prepare()


def s3_reply(data: bytes, headers: Any, start: int, stop: int) -> Reply:
    """From a body, and its headers by their names in lower case."""
    tag = headers.get("etag", "").strip('"') or headers.get("last-modified", "")
    return reply_of(data, headers.get("content-range"), tag, start, stop)


def _fits_checksum(data: bytes, headers: Any) -> bool:
    """A whole object may come with one. That of an upload in parts, with a dash, fits nothing."""
    given = headers.get("x-amz-checksum-crc32", "-")
    return "-" in given or given == base64.b64encode(deflate.crc32(data).to_bytes(4)).decode()


def _quoted(key: str) -> str:
    return urllib.parse.quote(key, "/~")


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value
