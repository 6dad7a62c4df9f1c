"""HTTP to one endpoint: a deadline on each try, a cap on each reply, and bounded retries."""

import asyncio
from base64 import b64encode
from datetime import timedelta
from functools import lru_cache
from time import monotonic
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from pyreqwest.client import ClientBuilder
from pyreqwest.exceptions import PyreqwestError
from pyreqwest.response import ResponseBodyReader

from evalrun.calls.endpoint import Endpoint
from evalrun.calls.faults import Temporary, classify
from evalrun.calls.request import Call
from evalrun.calls.retries import RetryPolicy
from evalrun.calls.traffic import Traffic
from evalrun.core.errors import Halt, Unusable
from evalrun.core.secrets import redact, redact_reply

CONNECT_TIMEOUT = timedelta(seconds=10)


class Response(NamedTuple):
    text: str
    latency: float  # of the try that succeeded; waiting is not latency


class Client:
    def __init__(self, endpoint: Endpoint, traffic: Traffic) -> None:
        self.endpoint = endpoint
        self._traffic = traffic
        self._pacer = traffic.pacer(endpoint.shown)
        self._retries = RetryPolicy(traffic, self._pacer)
        self._headers = _headers(endpoint)
        self._url = lru_cache(maxsize=16)(endpoint.url)
        # It reads the proxy and certificate variables itself.
        builder = ClientBuilder().follow_redirects(False).connect_timeout(CONNECT_TIMEOUT)
        try:
            self._http = builder.build()
        except PyreqwestError as error:
            raise Halt("tls", "HTTP cannot be set up. Check SSL_CERT_FILE.", _root_cause(error)) from None

    async def close(self) -> None:
        await self._http.close()

    async def send(self, call: Call) -> Response:
        """Raises `Unusable` once no retry is left, and `Halt` for a fault that every call would meet."""
        loop = self._retries.loop(repeatable=call.repeatable)
        response: Response = await loop(self._try, call)
        return response

    async def _try(self, call: Call) -> Response:
        """One try, at its turn. The pacer hears how it went."""
        traffic = self._traffic
        deadline = call.timeout or traffic.settings.timeout
        sent = await self._pacer.turn()
        if traffic.closing:
            raise asyncio.CancelledError
        try:
            text = await self._exchange(call, deadline)
        except Unusable as error:
            error.latency = monotonic() - sent
            if error.kind == "timeout":
                error.latency = deadline
                if call.on_timeout:
                    call.on_timeout()
            elif error.kind == "rate_limit" and isinstance(error, Temporary):
                self._pacer.throttled(sent, error.wait)
            raise
        latency = monotonic() - sent
        self._pacer.succeeded()
        traffic.slowest = max(traffic.slowest, latency)
        return Response(text, latency)

    async def _exchange(self, call: Call, deadline: float) -> str:
        headers = self._headers
        if call.content_type:
            headers = {**headers, "content-type": call.content_type}
        method = "GET" if call.content is None else "POST"
        self._traffic.in_flight += 1
        try:
            request = self._http.request(method, self._url(call.path)).headers(headers)
            async with (
                asyncio.timeout(deadline),
                request.body_bytes(call.content or b"").build_streamed() as response,
            ):
                body = await _read_body(response.body_reader, call.max_bytes)
        except PyreqwestError as error:
            raise self._connection_fault(error) from None
        except TimeoutError:
            raise Temporary("timeout", f"no complete reply within run.timeout, {deadline:g} s") from None
        finally:
            self._traffic.in_flight -= 1
        text = redact_reply(body.decode("utf-8-sig", "replace"))
        if 200 <= response.status < 300 and (call.accept is None or call.accept(text)):
            return text
        raise classify(response.status, text, response.headers)

    def _connection_fault(self, error: PyreqwestError) -> Exception:
        cause = _root_cause(error)
        if "certificate" in cause.lower():
            return Halt(
                "tls", "the server's certificate is not trusted. For a private CA, set SSL_CERT_FILE.", cause
            )
        return Temporary("connection", f"no reply from {self.endpoint.shown}: {cause}")


def _headers(endpoint: Endpoint) -> dict[str, str]:
    headers = {"user-agent": "evalrun", "content-type": "application/json", **endpoint.headers}
    url = urlsplit(endpoint.base)
    if url.username or url.password:  # a login in the URL wins over a key
        login = f"{unquote(url.username or '')}:{unquote(url.password or '')}"
        headers["authorization"] = f"Basic {b64encode(login.encode()).decode()}"
    return headers


async def _read_body(reader: ResponseBodyReader, max_bytes: int) -> bytearray:
    """The reader unzips, so the cap holds for what a reply unpacks to."""
    body = bytearray()
    while (chunk := await reader.read()) is not None:
        body += chunk
        if len(body) > max_bytes:
            raise Unusable("too_large", f"the reply is over the limit of {max_bytes // 10**6} MB")
    return body


def _root_cause(error: PyreqwestError) -> str:
    """The outer messages are vague, and quote the whole URL."""
    details = getattr(error, "details", None) or {}
    causes = details.get("causes")
    return redact(str(causes[-1]["message"])) if causes else type(error).__name__
