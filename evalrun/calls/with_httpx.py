"""The transport for a server whose certificate SSL_CERT_FILE vouches for."""

import httpx

from evalrun.calls.transport import CONNECT_TIMEOUT, Broken, Received, check_size


class HttpxTransport:
    """Each call in flight has a client of its own, since one pool costs more CPU with each connection."""

    def __init__(self) -> None:
        try:
            self._tls = httpx.create_ssl_context()
        except OSError as error:
            raise Broken(str(error), connected=False) from None
        self._idle: list[httpx.AsyncClient] = []

    async def exchange(self, url: str, headers: dict[str, str], content: bytes | None, most: int) -> Received:
        timeout = httpx.Timeout(None, connect=CONNECT_TIMEOUT)
        http = self._idle.pop() if self._idle else httpx.AsyncClient(verify=self._tls, timeout=timeout)
        method = "GET" if content is None else "POST"
        body = bytearray()
        try:
            async with http.stream(method, url, headers=headers, content=content) as response:
                async for chunk in response.aiter_bytes():
                    body += chunk
                    check_size(body, most)
        except httpx.HTTPError as error:
            connected = not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            raise Broken(str(error) or type(error).__name__, connected=connected) from None
        finally:
            self._idle.append(http)
        return Received(response.status_code, response.headers, body)

    async def close(self) -> None:
        for http in self._idle:
            await http.aclose()
