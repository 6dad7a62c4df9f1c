"""The usual transport."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta

from pyreqwest.client import ClientBuilder
from pyreqwest.exceptions import ConnectError, ConnectTimeoutError, PyreqwestError

from evalrun.calls.transport import CONNECT_TIMEOUT, Broken, Received, check_size


class PyreqwestTransport:
    def __init__(self) -> None:
        # It reads the proxy variables itself.
        builder = ClientBuilder().follow_redirects(False).connect_timeout(timedelta(seconds=CONNECT_TIMEOUT))
        try:
            self._http = builder.build()
        except PyreqwestError as error:
            raise _broken(error) from None

    async def exchange(self, url: str, headers: dict[str, str], content: bytes | None, most: int) -> Received:
        body = bytearray()
        try:
            request = self._http.request("GET" if content is None else "POST", url).headers(headers)
            async with request.body_bytes(content or b"").build_streamed() as response:
                while (chunk := await response.body_reader.read()) is not None:
                    body += chunk
                    check_size(body, most)
        except PyreqwestError as error:
            raise _broken(error) from None
        return Received(response.status, _readable(response.headers), body)

    async def close(self) -> None:
        await self._http.close()


def _readable(headers: Mapping[str, str]) -> dict[str, str]:
    """pyreqwest raises for a value that is not ASCII."""
    found = {}
    for name in headers:
        with suppress(ValueError, RuntimeError):
            found[name] = headers[name]
    return found


def _broken(error: PyreqwestError) -> Broken:
    """By its root cause, since the outer messages are vague and quote the whole URL."""
    details = getattr(error, "details", None) or {}
    causes = details.get("causes")
    cause = str(causes[-1]["message"]) if causes else type(error).__name__
    return Broken(cause, connected=not isinstance(error, ConnectError | ConnectTimeoutError))
