"""HTTP to one endpoint: a deadline on each request, a cap on each reply, and bounded retries."""

import asyncio
import random
from collections.abc import Callable
from datetime import timedelta
from time import monotonic
from typing import Any

import httpx
from pyreqwest.client import ClientBuilder
from pyreqwest.compatibility.httpx import HttpxTransport
from pyreqwest.exceptions import PyreqwestError

from evalrun.calls.faults import Temporary, classify
from evalrun.core.errors import Halt, Unusable
from evalrun.core.secrets import redact, redact_reply
from evalrun.providers.endpoint import Endpoint
from evalrun.providers.session import Session

MAX_REPLY_BYTES = 10_000_000
DEAD_AFTER = 8  # examples that used up their retries on a server that has never answered


class Client:
    def __init__(self, endpoint: Endpoint, session: Session) -> None:
        self.endpoint, self.session = endpoint, session
        self.pacer = session.pacer(endpoint.shown)
        self._exhausted = 0
        # httpx's own pool costs more CPU with each call in flight. This transport reads the proxy and
        # certificate variables itself, so httpx is told not to.
        builder = ClientBuilder().follow_redirects(False).connect_timeout(timedelta(seconds=10))
        try:
            transport = HttpxTransport(builder.build())
        except PyreqwestError as error:
            raise Halt("tls", "HTTP cannot be set up. Check SSL_CERT_FILE.", _causes(error)) from None
        self._http = httpx.AsyncClient(transport=transport, timeout=None, trust_env=False)
        self._headers = httpx.Headers(
            {"user-agent": "evalrun", "content-type": "application/json", **endpoint.headers}
        )
        self._urls: dict[str, httpx.URL] = {}

    async def close(self) -> None:
        await self._http.aclose()

    async def send(
        self,
        path: str,
        content: bytes | None = None,
        *,
        accept: Callable[[str], object] = lambda _: True,
        retry: bool = True,
        timeout: float | None = None,
        limit: int = MAX_REPLY_BYTES,
        content_type: str | None = None,
        timed_out: Callable[[], None] = lambda: None,
    ) -> tuple[str, float]:
        """POSTs `content`, or else GETs. Returns a body that `accept` took, and its try's seconds."""
        if path not in self._urls:
            self._urls[path] = httpx.URL(self.endpoint.url(*path.split("?", 1)))
        headers = {**self._headers, "content-type": content_type} if content_type else self._headers
        request = httpx.Request(
            "GET" if content is None else "POST", self._urls[path], content=content, headers=headers
        )
        deadline, failures, timeouts = timeout or self.session.settings.timeout, 0, 0
        while True:
            sent = await self.pacer.turn()
            if self.session.closing:
                raise asyncio.CancelledError
            try:
                text = await self._once(request, accept, deadline, limit)
            except Unusable as error:
                error.latency = deadline if error.kind == "timeout" else monotonic() - sent
                if error.kind == "timeout":
                    timed_out()
                if not isinstance(error, Temporary):
                    raise
                if error.kind == "rate_limit":  # turned away unprocessed, so always safe to send again
                    self.pacer.throttled(sent, error.wait)
                    if self.pacer.stalled:
                        raise
                else:
                    failures, timeouts = failures + 1, timeouts + (error.kind == "timeout")
                    dead = self._exhausted >= DEAD_AFTER and not self.pacer.answered
                    # A request that timed out may have been paid for, so it gets one more try at most.
                    if not retry or dead or timeouts > 1 or failures > self.session.settings.retries:
                        self._exhausted += 1
                        raise
                    backoff = min(8, 0.25 * 2 ** min(failures - 1, 5)) * random.uniform(0.5, 1)
                    await asyncio.sleep(max(error.wait or 0, backoff))
                self.session.counts["retries"] += 1
            else:
                self.pacer.succeeded()
                self.session.slowest = max(self.session.slowest, monotonic() - sent)
                return text, monotonic() - sent

    async def _once(
        self, request: httpx.Request, accept: Callable[[str], object], deadline: float, limit: int
    ) -> str:
        body = bytearray()
        self.session.in_flight += 1
        try:
            async with asyncio.timeout(deadline):
                response = await self._http.send(request, stream=True)
                try:
                    async for chunk in response.aiter_raw():  # the transport has already unzipped it
                        body += chunk
                        if len(body) > limit:
                            raise Unusable("too_large", f"the reply is over the limit of {limit // 10**6} MB")
                finally:
                    await response.aclose()
        except (httpx.HTTPError, PyreqwestError) as error:
            raise self._connection_fault(error) from None
        except TimeoutError:
            raise Temporary("timeout", f"no complete reply within run.timeout, {deadline:g} s") from None
        finally:
            self.session.in_flight -= 1
        text = redact_reply(body.decode("utf-8-sig", "replace"))
        if 200 <= response.status_code < 300 and accept(text):
            return text
        raise classify(response.status_code, text, response.headers)

    def _connection_fault(self, error: Exception) -> Exception:
        causes = _causes(error.__cause__ or error)
        if "certificate" in causes.lower():
            return Halt(
                "tls", "the server's certificate is not trusted. For a private CA, set SSL_CERT_FILE.", causes
            )
        return Temporary("connection", f"no reply from {self.endpoint.shown}: {causes}")


def _causes(error: Any) -> str:
    """The root of the failure. The outer messages are vague, and quote the whole URL."""
    causes = (getattr(error, "details", None) or {}).get("causes") or [{"message": type(error).__name__}]
    return redact(str(causes[-1]["message"]))
