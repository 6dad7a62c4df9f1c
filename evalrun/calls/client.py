"""HTTP to one endpoint: a deadline on each try, a cap on each reply, and bounded retries."""

import asyncio
from base64 import b64encode
from datetime import timedelta
from time import monotonic
from typing import Any, NamedTuple

import httpx
from pyreqwest.client import ClientBuilder
from pyreqwest.compatibility.httpx import HttpxTransport
from pyreqwest.exceptions import PyreqwestError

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
        self._urls: dict[str, httpx.URL] = {}  # parsing one is slow
        # httpx's own pool costs more CPU with each call in flight. This transport has its own, and reads
        # the proxy and certificate variables itself.
        builder = ClientBuilder().follow_redirects(False).connect_timeout(CONNECT_TIMEOUT)
        try:
            self._transport = HttpxTransport(builder.build())
        except PyreqwestError as error:
            raise Halt("tls", "HTTP cannot be set up. Check SSL_CERT_FILE.", _root_cause(error)) from None

    async def close(self) -> None:
        await self._transport.aclose()

    async def send(self, call: Call) -> Response:
        """Raises `Unusable` once no retry is left, and `Halt` for a fault that every call would meet."""
        loop = self._retries.loop(repeatable=call.repeatable)
        response: Response = await loop(self._try, call, self._request(call))
        return response

    def _request(self, call: Call) -> httpx.Request:
        if call.path not in self._urls:
            self._urls[call.path] = httpx.URL(self.endpoint.url(call.path)).copy_with(userinfo=b"")
        headers = self._headers
        if call.content_type:
            headers = headers.copy()
            headers["content-type"] = call.content_type
        method = "GET" if call.content is None else "POST"
        return httpx.Request(method, self._urls[call.path], content=call.content, headers=headers)

    async def _try(self, call: Call, request: httpx.Request) -> Response:
        """One try, at its turn. The pacer hears how it went."""
        traffic = self._traffic
        deadline = call.timeout or traffic.settings.timeout
        sent = await self._pacer.turn()
        if traffic.closing:
            raise asyncio.CancelledError
        try:
            text = await self._exchange(call, request, deadline)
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

    async def _exchange(self, call: Call, request: httpx.Request, deadline: float) -> str:
        self._traffic.in_flight += 1
        try:
            async with asyncio.timeout(deadline):
                response = await self._transport.handle_async_request(request)
                body = await _read_body(response, call.max_bytes)
        except (httpx.HTTPError, PyreqwestError) as error:
            raise self._connection_fault(error) from None
        except TimeoutError:
            raise Temporary("timeout", f"no complete reply within run.timeout, {deadline:g} s") from None
        finally:
            self._traffic.in_flight -= 1
        text = redact_reply(body.decode("utf-8-sig", "replace"))
        if response.is_success and (call.accept is None or call.accept(text)):
            return text
        raise classify(response.status_code, text, response.headers)

    def _connection_fault(self, error: Exception) -> Exception:
        cause = _root_cause(error.__cause__ or error)
        if "certificate" in cause.lower():
            return Halt(
                "tls", "the server's certificate is not trusted. For a private CA, set SSL_CERT_FILE.", cause
            )
        return Temporary("connection", f"no reply from {self.endpoint.shown}: {cause}")


def _headers(endpoint: Endpoint) -> httpx.Headers:
    headers = httpx.Headers({"user-agent": "evalrun", "content-type": "application/json", **endpoint.headers})
    url = httpx.URL(endpoint.base)
    if url.username or url.password:
        login = f"{url.username}:{url.password}".encode()
        headers["authorization"] = f"Basic {b64encode(login).decode()}"
    return headers


async def _read_body(response: httpx.Response, max_bytes: int) -> bytearray:
    body = bytearray()
    try:
        async for chunk in response.aiter_raw():  # the transport has already unzipped it
            body += chunk
            if len(body) > max_bytes:
                raise Unusable("too_large", f"the reply is over the limit of {max_bytes // 10**6} MB")
    finally:
        await response.aclose()
    return body


def _root_cause(error: Any) -> str:
    """The outer messages are vague, and quote the whole URL."""
    details = getattr(error, "details", None) or {}
    causes = details.get("causes")
    return redact(str(causes[-1]["message"])) if causes else type(error).__name__
